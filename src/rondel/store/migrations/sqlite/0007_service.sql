-- API keys. The key itself is shown once and never stored.
CREATE TABLE api_keys (
    id         TEXT PRIMARY KEY,
    tenant     TEXT NOT NULL,  -- '' for an admin key that spans tenants
    "user"     TEXT NOT NULL,
    role       TEXT NOT NULL,
    name       TEXT NOT NULL,
    hash       TEXT NOT NULL UNIQUE,
    created_at REAL NOT NULL,
    revoked_at REAL,
    CHECK (tenant <> '' OR role = 'admin'),
    CHECK (("user" <> '') = (role = 'user'))
);

-- Counts the queue, and the runs that have just ended, without reading the older ones.
CREATE INDEX runs_by_end ON runs (ended_at, status, tenant, due_at);

-- Finds a thread's newest run.
CREATE INDEX runs_in_order ON runs (thread, n);
