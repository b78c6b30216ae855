// Applications on the two TypeScript SDKs. They supply storage and a browser; the SDK does the rest.

import { randomUUID } from "node:crypto";
import * as v2 from "@modelcontextprotocol/client";
import * as v1Providers from "@modelcontextprotocol/sdk/client/auth-extensions.js";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { startCallback } from "../support/loopback.js";

const INFO = { name: "e2e-client", version: "1" };
// The gateway ignores the port of a loopback redirect URI, so the published one has none.
const redirectUri = "http://127.0.0.1/callback";

export const typescript1 = application("TypeScript SDK 1", {
  Transport: StreamableHTTPClientTransport,
  UnauthorizedError,
  providers: v1Providers,
  newClient: () => new Client(INFO),
  finishAuth: (transport, query) => transport.finishAuth(query.get("code")),
  callTool: (client, params, options) => client.callTool(params, undefined, options),
});

export const typescript2 = application("TypeScript SDK 2", {
  Transport: v2.StreamableHTTPClientTransport,
  UnauthorizedError: v2.UnauthorizedError,
  providers: v2,
  newClient() {
    const client = new v2.Client(INFO, { versionNegotiation: { mode: "auto" }, capabilities: { elicitation: { form: {} } } });
    client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Alice" } }));
    return client;
  },
  finishAuth: (transport, query) => transport.finishAuth(query),
  callTool: (client, params, options) => client.callTool(params, options),
});

function application(name, sdk) {
  return {
    name,
    redirectUri,
    connect: (t, options) => connect(t, options, sdk),
    connectWithCredentials: (t, { url, ...credentials }) =>
      connectUnattended(t, url, { authProvider: providerFor(credentials, sdk.providers) }, sdk),
    connectWithHeaders: (t, { url, headers }) => connectUnattended(t, url, { requestInit: { headers } }, sdk),
  };
}

function providerFor({ issuer, idJag, ...credentials }, providers) {
  const options = { ...credentials, expectedIssuer: issuer };
  if (credentials.privateKey) return new providers.PrivateKeyJwtProvider(options);
  if (!idJag) return new providers.ClientCredentialsProvider(options);
  const assertion = ({ authorizationServerUrl, resourceUrl }) => idJag(authorizationServerUrl, resourceUrl);
  return new providers.CrossAppAccessProvider({ ...options, assertion });
}

async function connectUnattended(t, url, transportOptions, sdk) {
  const client = sdk.newClient();
  t.after(() => client.close());
  await client.connect(new sdk.Transport(new URL(url), transportOptions));
  return { callTool: async (name, args = {}) => (await sdk.callTool(client, { name, arguments: args })).content[0].text };
}

function inMemoryProvider(redirectUrl, clientMetadataUrl) {
  const saved = {};
  return {
    saved,
    redirectUrl,
    clientMetadataUrl,
    clientMetadata: {
      client_name: "Registered client",
      redirect_uris: [redirectUrl],
      grant_types: ["authorization_code", "refresh_token"],
      token_endpoint_auth_method: "none",
    },
    state: () => randomUUID(),
    clientInformation: () => saved.client,
    saveClientInformation: (client) => void (saved.client = client),
    tokens: () => saved.tokens,
    saveTokens: (tokens) => void (saved.tokens = tokens),
    codeVerifier: () => saved.verifier,
    saveCodeVerifier: (verifier) => void (saved.verifier = verifier),
    discoveryState: () => saved.discovery,
    saveDiscoveryState: (discovery) => void (saved.discovery = discovery),
    redirectToAuthorization: (url) => void (saved.authorizationUrl = url),
  };
}

async function connect(t, { url, person, clientMetadataUrl, fetch }, sdk) {
  const authProvider = inMemoryProvider(await startCallback(t), clientMetadataUrl);
  let client, transport;
  t.after(() => client.close());

  /** When an SDK has sent the person to the browser it throws, and expects a retry afterwards. */
  async function withBrowser(action) {
    try {
      return await action();
    } catch (error) {
      if (!(error instanceof sdk.UnauthorizedError)) throw error;
      const callback = await person.authorize(authProvider.saved.authorizationUrl);
      await sdk.finishAuth(transport, callback.searchParams);
      return action();
    }
  }

  await withBrowser(() => {
    [client, transport] = [sdk.newClient(), new sdk.Transport(new URL(url), { authProvider, fetch })];
    return client.connect(transport);
  });
  return {
    revision: transport.protocolVersion,
    tokens: authProvider.tokens,
    listTools: async () => (await client.listTools()).tools.map(({ name }) => name),
    async callTool(name, args = {}, onProgress) {
      const options = onProgress && { onprogress: ({ progress }) => onProgress(progress) };
      const result = await withBrowser(() => sdk.callTool(client, { name, arguments: args }, options));
      return result.content[0].text;
    },
  };
}
