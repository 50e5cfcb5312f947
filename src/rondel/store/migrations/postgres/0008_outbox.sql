CREATE TABLE deliveries (
    id       TEXT COLLATE "C" PRIMARY KEY,
    tenant   TEXT COLLATE "C" NOT NULL,
    "user"   TEXT COLLATE "C" NOT NULL,
    run      BIGINT NOT NULL REFERENCES runs (n),
    job      BIGINT NOT NULL UNIQUE REFERENCES jobs (n) ON DELETE CASCADE,
    approval TEXT COLLATE "C" NOT NULL,
    target   TEXT COLLATE "C" NOT NULL,
    label    TEXT COLLATE "C" NOT NULL,
    body     BYTEA,
    UNIQUE (run, approval, target)
);
