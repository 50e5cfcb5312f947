-- People's OAuth tokens for MCP servers, and their sign-ins that are under way. See store/vault.py.
CREATE TABLE credentials (
    tenant     TEXT NOT NULL,
    "user"     TEXT NOT NULL,
    name       TEXT NOT NULL,
    service    TEXT NOT NULL,
    value      BLOB NOT NULL,  -- encrypted
    at         REAL NOT NULL,
    expires_at REAL,
    PRIMARY KEY (tenant, "user", name)
);
