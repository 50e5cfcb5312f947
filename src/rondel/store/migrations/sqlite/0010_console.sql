-- Secrets are stored as hashes. A link and the session that it opens span tenants, so their tenant is ''.
CREATE TABLE console_links (
    hash       TEXT PRIMARY KEY,
    tenant     TEXT NOT NULL DEFAULT '',
    expires_at REAL NOT NULL
);

-- A session names no person. It stands for its key, and is worth nothing once that is revoked or erased.
CREATE TABLE console_sessions (
    hash       TEXT PRIMARY KEY,  -- of the cookie
    tenant     TEXT NOT NULL,
    id         TEXT NOT NULL,
    key_id     TEXT NOT NULL,     -- '' where a link opened it
    csrf_hash  TEXT NOT NULL,
    expires_at REAL NOT NULL
);

CREATE INDEX console_sessions_of_key ON console_sessions (key_id, expires_at);
CREATE INDEX console_sessions_expiring ON console_sessions (expires_at);
