-- What the gateway keeps for itself, such as the account and certificate from an ACME authority.
CREATE TABLE secrets (
    name TEXT PRIMARY KEY,
    sealed TEXT NOT NULL
);
