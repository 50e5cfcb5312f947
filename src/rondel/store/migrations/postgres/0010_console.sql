CREATE TABLE console_links (
    hash       TEXT COLLATE "C" PRIMARY KEY,
    tenant     TEXT COLLATE "C" NOT NULL DEFAULT '',
    expires_at DOUBLE PRECISION NOT NULL
);

CREATE TABLE console_sessions (
    hash       TEXT COLLATE "C" PRIMARY KEY,
    tenant     TEXT COLLATE "C" NOT NULL,
    id         TEXT COLLATE "C" NOT NULL,
    key_id     TEXT COLLATE "C" NOT NULL,
    csrf_hash  TEXT COLLATE "C" NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL
);

CREATE INDEX console_sessions_of_key ON console_sessions (key_id, expires_at);
CREATE INDEX console_sessions_expiring ON console_sessions (expires_at);
