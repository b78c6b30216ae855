-- When a call last came under the grant, to within a few minutes.
ALTER TABLE grants ADD COLUMN used_at BIGINT;

DROP INDEX grants_by_client;
CREATE INDEX grants_by_client ON grants (client_id, created_at);
CREATE INDEX grants_by_server ON grants (server, created_at);
CREATE INDEX grants_by_age ON grants (created_at);
CREATE INDEX clients_by_age ON clients (created_at);

-- The calls of each minute, hour and day, added up, so that a chart need not read the trail.
CREATE TABLE usage (
    length BIGINT NOT NULL,
    starts_at BIGINT NOT NULL,
    counts TEXT NOT NULL, -- JSON
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (length, starts_at)
);
