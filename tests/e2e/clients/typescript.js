// Applications on the two TypeScript SDKs. They supply storage and a browser; the SDK does the rest.

import { randomUUID } from "node:crypto";
import * as v2 from "@modelcontextprotocol/client";
import * as v1Providers from "@modelcontextprotocol/sdk/client/auth-extensions.js";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as v1Types from "@modelcontextprotocol/sdk/types.js";
import { startCallback } from "../support/loopback.js";

const INFO = { name: "e2e-client", version: "1" };
// The gateway ignores the port of a loopback redirect URI, so the published one has none.
const redirectUri = "http://127.0.0.1/callback";
const CAPABILITIES = { elicitation: { form: {} }, sampling: {} };
const ELICITED = { action: "accept", content: { name: "Alice" } };
const SAMPLED = { role: "assistant", model: "none", content: { type: "text", text: "Sampled words" } };

export const typescript1 = application("TypeScript SDK 1", {
  Transport: StreamableHTTPClientTransport,
  UnauthorizedError,
  providers: v1Providers,
  revision: "2025-11-25",
  newClient({ roots, extensions } = {}) {
    const client = new Client(INFO, { capabilities: { ...CAPABILITIES, roots: roots && {}, extensions } });
    client.setRequestHandler(v1Types.ElicitRequestSchema, () => ELICITED);
    client.setRequestHandler(v1Types.CreateMessageRequestSchema, () => SAMPLED);
    if (roots) client.setRequestHandler(v1Types.ListRootsRequestSchema, () => ({ roots }));
    return client;
  },
  // A session hears of changed lists without asking.
  watch: (client, uri) => client.subscribeResource({ uri }),
  setLogLevel: (client, level) => client.setLoggingLevel(level).then(() => undefined),
  finishAuth: (transport, query) => transport.finishAuth(query.get("code")),
  callTool: (client, params, options) => client.callTool(params, undefined, options),
});

export const typescript2 = application("TypeScript SDK 2", {
  Transport: v2.StreamableHTTPClientTransport,
  UnauthorizedError: v2.UnauthorizedError,
  providers: v2,
  revision: "2026-07-28",
  newClient({ roots, extensions } = {}) {
    const capabilities = { ...CAPABILITIES, roots: roots && {}, extensions };
    const client = new v2.Client(INFO, { versionNegotiation: { mode: "auto" }, capabilities });
    client.setRequestHandler("elicitation/create", () => ELICITED);
    client.setRequestHandler("sampling/createMessage", () => SAMPLED);
    if (roots) client.setRequestHandler("roots/list", () => ({ roots }));
    return client;
  },
  watch: (client, uri) => client.listen({ toolsListChanged: true, resourceSubscriptions: [uri] }),
  setLogLevel: (_, level) => ({ [v2.LOG_LEVEL_META_KEY]: level }),
  finishAuth: (transport, query) => transport.finishAuth(query),
  callTool: (client, params, options) => client.callTool(params, options),
});

function application(name, sdk) {
  return {
    name,
    revision: sdk.revision,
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
  return { callTool: async (name, args = {}) => textOf(await sdk.callTool(client, { name, arguments: args })) };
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

async function connect(t, { url, person, clientMetadataUrl, fetch, roots, extensions, logLevel }, sdk) {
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

  const notifications = [];
  await withBrowser(() => {
    [client, transport] = [sdk.newClient({ roots, extensions }), new sdk.Transport(new URL(url), { authProvider, fetch })];
    client.fallbackNotificationHandler = async (notification) => void notifications.push(notification);
    return client.connect(transport);
  });
  // One era sets the level once. The other gives back what each call must carry.
  const _meta = logLevel && (await sdk.setLogLevel(client, logLevel));
  const call = (name, args, options) => sdk.callTool(client, { name, arguments: args, _meta }, options);

  return {
    /** The SDK's own client, for whole results and for what the Python application does not offer. */
    raw: client,
    revision: transport.protocolVersion,
    capabilities: client.getServerCapabilities(),
    notifications,
    tokens: authProvider.tokens,
    clientId: () => authProvider.saved.client.client_id,
    ping: () => client.ping(),
    watch: (uri) => sdk.watch(client, uri),
    listTools: async () => (await client.listTools()).tools.map(({ name }) => name),
    listPrompts: async () => (await client.listPrompts()).prompts.map(({ name }) => name),
    listResources: async () => (await client.listResources()).resources.map(({ uri }) => uri),
    getPrompt: async (name) => (await client.getPrompt({ name })).messages[0].content.text,
    readResource: async (uri) => (await client.readResource({ uri })).contents[0].text,
    async callTool(name, args = {}, onProgress) {
      const options = onProgress && { onprogress: ({ progress }) => onProgress(progress) };
      return textOf(await withBrowser(() => call(name, args, options)));
    },
    /** Calls a tool, and cancels the call at its first progress. */
    async cancelTool(name, args = {}) {
      const controller = new AbortController();
      try {
        await call(name, args, { signal: controller.signal, onprogress: () => controller.abort() });
      } catch (error) {
        if (controller.signal.aborted) return;
        throw error;
      }
      throw new Error(`${name} ended before it was cancelled`);
    },
  };
}

function textOf({ content, isError }) {
  const text = content.map((block) => block.text).join("\n");
  if (isError) throw new Error(text);
  return text;
}
