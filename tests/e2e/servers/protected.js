// A remote service that guards its MCP server with the OAuth router and middleware of TypeScript SDK 1.

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { AccessDeniedError, InvalidGrantError, InvalidTokenError } from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import { getOAuthProtectedResourceMetadataUrl, mcpAuthRouter } from "@modelcontextprotocol/sdk/server/auth/router.js";
import { createMcpExpressApp } from "@modelcontextprotocol/sdk/server/express.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { listen } from "../support/loopback.js";
import { say } from "./backend.js";
import { withSessions } from "./stateful.js";

/** The service's side of OAuth. It shows no page: whoever comes is `visitor`, and allows. */
class Accounts {
  /** Without one, the request is denied. */
  visitor;
  clients = new Map();
  accessTokens = new Map();
  refreshTokens = new Map();
  /** How often a refresh was tried, in vain or not. */
  refreshes = 0;
  #codes = new Map();

  clientsStore = {
    getClient: (id) => this.clients.get(id),
    registerClient: (client) => this.clients.set(client.client_id, client).get(client.client_id),
  };

  authorize(_, { redirectUri, state, codeChallenge, resource }, response) {
    if (!this.visitor) throw new AccessDeniedError("The person said no.");
    const code = randomUUID();
    this.#codes.set(code, { account: this.visitor, codeChallenge, resource });
    response.redirect(`${redirectUri}?${new URLSearchParams({ code, state })}`);
  }

  challengeForAuthorizationCode(_, code) {
    return this.#codes.get(code)?.codeChallenge;
  }

  exchangeAuthorizationCode(client, code) {
    return this.#redeem(client, this.#codes, code);
  }

  exchangeRefreshToken(client, token) {
    this.refreshes++;
    return this.#redeem(client, this.refreshTokens, token);
  }

  verifyAccessToken(token) {
    if (!this.accessTokens.has(token)) throw new InvalidTokenError("Unknown token.");
    return this.accessTokens.get(token);
  }

  /** Codes and refresh tokens work once, so a second refresh in a race would end the connection. */
  #redeem(client, from, key) {
    const grant = from.get(key);
    if (!from.delete(key)) throw new InvalidGrantError("Unknown or used.");
    const tokens = { token_type: "Bearer", expires_in: 3600, access_token: randomUUID(), refresh_token: randomUUID() };
    const expiresAt = Date.now() / 1000 + tokens.expires_in;
    this.accessTokens.set(tokens.access_token, { ...grant, clientId: client.client_id, scopes: [], expiresAt });
    this.refreshTokens.set(tokens.refresh_token, grant);
    return tokens;
  }
}

function newServer() {
  const server = new McpServer({ name: "protected", version: "1" });
  server.registerTool("whoami", {}, ({ authInfo }) => say(authInfo.account));
  return server;
}

export async function startProtected(t) {
  const [app, accounts, handle] = [createMcpExpressApp(), new Accounts(), withSessions(newServer)];
  const url = new URL(`http://127.0.0.1:${await listen(t, createServer(app))}/mcp`);
  app.use(mcpAuthRouter({ provider: accounts, issuerUrl: new URL(url.origin), resourceServerUrl: url }));
  const resourceMetadataUrl = getOAuthProtectedResourceMetadataUrl(url);
  const guard = requireBearerAuth({ verifier: accounts, resourceMetadataUrl, expectedResource: url });
  app.all("/mcp", guard, (request, response) => handle(request, response, request.body));
  return { url: url.href, accounts };
}
