-- Times are milliseconds since the Unix epoch, and flags are 0 or 1. Columns are BIGINT or TEXT,
-- the types that one query can read from both SQLite and PostgreSQL.

-- Which keys this database's sealed values belong to. The keys themselves are never stored.
CREATE TABLE key_fingerprints (
    fingerprint TEXT PRIMARY KEY
);

CREATE TABLE users (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE, -- `alice`, or `okta/<subject>`
    email TEXT,
    group_names TEXT NOT NULL, -- a JSON array
    claims TEXT NOT NULL, -- a JSON object
    admin BIGINT NOT NULL,
    disabled BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,

    -- When something was last taken from them. What was begun or asserted before that is void.
    withdrawn_at BIGINT NOT NULL DEFAULT 0,

    -- Local users.
    password_hash TEXT,
    totp TEXT, -- sealed
    totp_step BIGINT NOT NULL DEFAULT 0, -- of the last code that was used

    -- Users of a provider.
    provider TEXT,
    issuer TEXT,
    external_id TEXT,
    login TEXT,
    groups_unknown BIGINT NOT NULL DEFAULT 0,
    vouched_at BIGINT,
    provider_token TEXT, -- sealed
    recheck_at BIGINT,

    -- The SCIM user that they are tied to, and what follows from it.
    scim_id TEXT,
    scim_groups TEXT NOT NULL DEFAULT '[]',
    deprovisioned BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX users_by_email ON users (email);
CREATE INDEX users_by_login ON users (login);
CREATE INDEX users_by_external_id ON users (external_id, provider);
CREATE INDEX users_by_scim_id ON users (scim_id);
CREATE INDEX users_to_recheck ON users (recheck_at) WHERE provider_token IS NOT NULL;

CREATE TABLE recovery_codes (
    user_id TEXT NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    digest TEXT NOT NULL,
    PRIMARY KEY (user_id, digest)
);

-- Users and groups as a provider sent them by SCIM.
CREATE TABLE scim_resources (
    id TEXT PRIMARY KEY,
    provider TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    name_key TEXT NOT NULL, -- in lower case
    external_id TEXT,
    active BIGINT NOT NULL,
    deleted BIGINT NOT NULL,
    attributes TEXT NOT NULL, -- JSON
    created_at BIGINT NOT NULL,
    modified_at BIGINT NOT NULL,
    UNIQUE (provider, kind, name_key)
);
CREATE INDEX scim_resources_by_external_id ON scim_resources (provider, kind, external_id);

CREATE TABLE scim_members (
    group_id TEXT NOT NULL REFERENCES scim_resources (id) ON DELETE CASCADE,
    member_id TEXT NOT NULL,
    PRIMARY KEY (group_id, member_id)
);
CREATE INDEX scim_members_by_member ON scim_members (member_id);

-- Sign-ins that are under way at a provider, by the SHA-256 of their state and browser.
CREATE TABLE logins (
    digest TEXT PRIMARY KEY,
    sealed TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX logins_by_expiry ON logins (expires_at);

-- Browsers that are signed in, by the SHA-256 of their cookie.
CREATE TABLE signins (
    digest TEXT PRIMARY KEY,
    user_id TEXT NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    expires_at BIGINT NOT NULL
);
CREATE INDEX signins_by_user ON signins (user_id);

-- Registered clients, and the last good copy of each metadata document that someone consented to.
CREATE TABLE clients (
    id TEXT PRIMARY KEY,
    metadata TEXT NOT NULL, -- JSON
    management_digest TEXT,
    created_at BIGINT NOT NULL,
    used_at BIGINT
);
CREATE INDEX unused_clients ON clients (created_at) WHERE used_at IS NULL;

CREATE TABLE grants (
    id TEXT PRIMARY KEY,
    user_id TEXT REFERENCES users (id) ON DELETE CASCADE, -- NULL for a machine
    credential TEXT, -- a machine's: a digest of what it authenticated with
    label TEXT, -- a personal token's name
    client_id TEXT NOT NULL,
    server TEXT NOT NULL,
    scope TEXT NOT NULL,
    asked TEXT NOT NULL, -- the part of `scope` that the client asked for
    generation BIGINT NOT NULL,
    superseded TEXT NOT NULL, -- a JSON array of times
    created_at BIGINT NOT NULL,
    refreshed_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    ended BIGINT NOT NULL
);
CREATE INDEX grants_by_user ON grants (user_id);
CREATE INDEX grants_by_client ON grants (client_id);

-- Values that work once, such as the `jti` of a client assertion.
CREATE TABLE used_once (
    digest TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);

-- A security change takes the next number from this one row, so the numbers commit in order.
CREATE TABLE change_counter (
    latest BIGINT NOT NULL
);
INSERT INTO change_counter (latest) VALUES (0);

CREATE TABLE changes (
    number BIGINT PRIMARY KEY,
    subject TEXT NOT NULL, -- JSON
    expires_at BIGINT NOT NULL
);

CREATE TABLE quotas (
    account TEXT NOT NULL,
    expires_at BIGINT NOT NULL, -- the end of the period
    leased BIGINT NOT NULL,
    PRIMARY KEY (account, expires_at)
);

-- Who started each of a server's tasks, and by which call.
CREATE TABLE tasks (
    digest TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    origin TEXT NOT NULL, -- JSON
    expires_at BIGINT NOT NULL
);

-- The audit trail, in blocks of JSON lines. `terms` lists a CRC-32 of each value that a query can
-- filter on, and comes before `events` so that a search need not read them.
CREATE TABLE audit_blocks (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    class BIGINT NOT NULL,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    size BIGINT NOT NULL,
    exported BIGINT NOT NULL,
    terms TEXT NOT NULL,
    events TEXT NOT NULL
);
CREATE INDEX audit_blocks_by_class ON audit_blocks (class, id, size);
CREATE INDEX unexported_audit_blocks ON audit_blocks (id) WHERE exported = 0;
