-- What each run of 256 audit blocks holds, so that a search can pass over most of a quiet
-- gateway's many small blocks. It is derived from them, and made again if it is emptied.
CREATE TABLE audit_chapters (
    first_id BIGINT PRIMARY KEY,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    terms TEXT NOT NULL
);
