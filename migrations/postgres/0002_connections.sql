-- Each person's own account or key at a server.
CREATE TABLE connections (
    user_id TEXT NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    server TEXT NOT NULL,
    sealed TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    renewing_until BIGINT NOT NULL DEFAULT 0, -- while one process has the turn to refresh it
    PRIMARY KEY (user_id, server)
);
