// Applications on the two TypeScript SDKs. They supply storage and a browser; the SDK does the rest.

import { randomUUID } from "node:crypto";
import * as v2 from "@modelcontextprotocol/client";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { startCallback } from "../support/loopback.js";

const INFO = { name: "e2e-client", version: "1" };
// The gateway ignores the port of a loopback redirect URI, so the published one has none.
const redirectUri = "http://127.0.0.1/callback";

export const typescript1 = {
  name: "TypeScript SDK 1",
  redirectUri,
  connect: (t, options) =>
    connect(t, options, {
      Transport: StreamableHTTPClientTransport,
      UnauthorizedError,
      newClient: () => new Client(INFO),
      finishAuth: (transport, query) => transport.finishAuth(query.get("code")),
      callTool: (client, params, options) => client.callTool(params, undefined, options),
    }),
};

export const typescript2 = {
  name: "TypeScript SDK 2",
  redirectUri,
  connect: (t, options) =>
    connect(t, options, {
      Transport: v2.StreamableHTTPClientTransport,
      UnauthorizedError: v2.UnauthorizedError,
      newClient() {
        const client = new v2.Client(INFO, { versionNegotiation: { mode: "auto" }, capabilities: { elicitation: { form: {} } } });
        client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Alice" } }));
        return client;
      },
      finishAuth: (transport, query) => transport.finishAuth(query),
      callTool: (client, params, options) => client.callTool(params, options),
    }),
};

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
