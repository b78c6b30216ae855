// What docs/clients.md and docs/operations.md promise of a grant's life. Times are in seconds.
// An act returns its outcome in words. Those that begin with "issued" give tokens.

export const LIFETIMES = { access_ttl: 600, refresh_grace: 60, idle: 1800, max_age: 2400 };
const CODE_LIFETIME = 300;

export class Model {
  now = 0;
  /** `replacedAt[n]` is when the refresh token of generation n was replaced, so its length is the current generation. */
  grants = [];
  disabled = new Set();

  consent(user, client) {
    const grant = { user, client, createdAt: this.now, refreshedAt: undefined, replacedAt: [], isRevoked: false };
    this.grants.push(grant);
    return grant;
  }

  endOf({ createdAt, refreshedAt }) {
    if (refreshedAt === undefined) return createdAt + CODE_LIFETIME;
    return Math.min(refreshedAt + LIFETIMES.idle, createdAt + LIFETIMES.max_age);
  }

  isLive(grant) {
    return !grant.isRevoked && this.now < this.endOf(grant);
  }

  live() {
    return this.grants.filter((grant) => this.isLive(grant));
  }

  /** Why `client` gets nothing from a grant, if so. */
  #obstacle(grant, client) {
    if (client !== grant.client) return "another client's";
    if (grant.isRevoked) return "revoked";
    if (!this.isLive(grant)) return "expired";
  }

  /** OAuth 2.1 §4.1.3: only a replay that is otherwise valid ends the grant. */
  redeem(grant, client, hasVerifier) {
    if (!hasVerifier) return "wrong verifier";
    if (this.now >= grant.createdAt + CODE_LIFETIME) return "expired";
    const obstacle = this.#obstacle(grant, client);
    if (obstacle) return obstacle;
    if (grant.refreshedAt !== undefined) {
      grant.isRevoked = true;
      return "replayed";
    }
    grant.refreshedAt = this.now;
    return "issued";
  }

  /** OAuth 2.1 §4.3.1, and `refresh_grace`. */
  refresh({ grant, generation }, client) {
    const obstacle = this.#obstacle(grant, client);
    if (obstacle) return obstacle;
    if (generation === grant.replacedAt.length) {
      grant.replacedAt.push((grant.refreshedAt = this.now));
      return "issued";
    }
    if (this.now < grant.replacedAt[generation] + LIFETIMES.refresh_grace) return "issued within the grace";
    grant.isRevoked = true;
    return "reused";
  }

  /** RFC 7009 §2.1. */
  revoke({ grant }, client) {
    const obstacle = this.#obstacle(grant, client);
    if (obstacle) return obstacle;
    grant.isRevoked = true;
    return "ended";
  }

  /** Returns how many grants it ended. */
  revokeWhere(fits) {
    const grants = this.live().filter(fits);
    for (const grant of grants) grant.isRevoked = true;
    return grants.length;
  }

  /** The pair of tokens that an answer carries now. */
  issue(grant) {
    return [
      { grant, kind: "access", expiresAt: Math.min(this.now + LIFETIMES.access_ttl, this.endOf(grant)) },
      { grant, kind: "refresh", generation: grant.replacedAt.length },
    ];
  }

  expiryOf(token) {
    return token.expiresAt ?? this.endOf(token.grant);
  }

  /** RFC 7662 §2.2. A replaced refresh token is inactive even within the grace. */
  isActive(token) {
    const isCurrent = token.kind === "access" || token.generation === token.grant.replacedAt.length;
    return this.isLive(token.grant) && isCurrent && this.now < this.expiryOf(token);
  }

  /** The coming moments at which an answer about a live grant changes, soonest first. */
  deadlines(tokens) {
    const ofGrant = (grant) => [
      grant.createdAt + CODE_LIFETIME,
      this.endOf(grant),
      ...grant.replacedAt.map((time) => time + LIFETIMES.refresh_grace),
    ];
    const ofTokens = tokens.filter((token) => this.isActive(token)).map((token) => this.expiryOf(token));
    const all = new Set([...this.live().flatMap(ofGrant), ...ofTokens]);
    return [...all].filter((time) => time > this.now).sort((a, b) => a - b);
  }
}
