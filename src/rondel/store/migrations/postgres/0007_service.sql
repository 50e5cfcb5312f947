CREATE TABLE api_keys (
    id         TEXT COLLATE "C" PRIMARY KEY,
    tenant     TEXT COLLATE "C" NOT NULL,
    "user"     TEXT COLLATE "C" NOT NULL,
    role       TEXT COLLATE "C" NOT NULL,
    name       TEXT COLLATE "C" NOT NULL,
    hash       TEXT COLLATE "C" NOT NULL UNIQUE,
    created_at DOUBLE PRECISION NOT NULL,
    revoked_at DOUBLE PRECISION,
    CHECK (tenant <> '' OR role = 'admin'),
    CHECK (("user" <> '') = (role = 'user'))
);

CREATE INDEX runs_by_end ON runs (ended_at, status, tenant, due_at);
CREATE INDEX runs_in_order ON runs (thread, n);
