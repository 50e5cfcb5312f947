CREATE TABLE credentials (
    tenant     TEXT COLLATE "C" NOT NULL,
    "user"     TEXT COLLATE "C" NOT NULL,
    name       TEXT COLLATE "C" NOT NULL,
    service    TEXT COLLATE "C" NOT NULL,
    value      BYTEA NOT NULL,
    at         DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION,
    PRIMARY KEY (tenant, "user", name)
);
