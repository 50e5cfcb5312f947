CREATE TABLE people (
    tenant    TEXT COLLATE "C" NOT NULL,
    "user"    TEXT COLLATE "C" NOT NULL,
    version   TEXT COLLATE "C" NOT NULL,
    next_n    BIGINT NOT NULL DEFAULT 0,
    forgot_at DOUBLE PRECISION NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant, "user")
);

CREATE TABLE memories (
    tenant      TEXT COLLATE "C" NOT NULL,
    "user"      TEXT COLLATE "C" NOT NULL,
    n           BIGINT NOT NULL,
    id          TEXT COLLATE "C" NOT NULL,
    kind        TEXT COLLATE "C" NOT NULL,
    at          DOUBLE PRECISION NOT NULL,
    replaced_at DOUBLE PRECISION,
    replaced_by TEXT COLLATE "C",
    run_id      TEXT COLLATE "C",
    thread      TEXT COLLATE "C",
    speaker     TEXT COLLATE "C",
    preference  BIGINT NOT NULL,
    attribute   TEXT COLLATE "C",
    value       BYTEA,
    digest      TEXT COLLATE "C" NOT NULL,
    question    DOUBLE PRECISION NOT NULL,
    terms       BYTEA NOT NULL,
    embedder    TEXT COLLATE "C",
    vector      BYTEA,
    text        BYTEA NOT NULL,
    UNIQUE (tenant, "user", n),
    UNIQUE (tenant, "user", id)
);

CREATE UNIQUE INDEX memories_one_attribute ON memories (tenant, "user", attribute)
    WHERE attribute IS NOT NULL AND replaced_at IS NULL;
CREATE INDEX memories_hot ON memories (tenant, "user", at, n) WHERE preference = 1 AND replaced_at IS NULL;
CREATE INDEX memories_alike ON memories (tenant, "user", digest);
CREATE INDEX memories_of_run ON memories (tenant, "user", run_id) WHERE run_id IS NOT NULL;
CREATE INDEX memories_history ON memories (tenant, "user", replaced_by) WHERE replaced_by IS NOT NULL;

CREATE TABLE memory_sources (
    tenant TEXT COLLATE "C" NOT NULL,
    "user" TEXT COLLATE "C" NOT NULL,
    fact   TEXT COLLATE "C" NOT NULL,
    run_id TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (tenant, "user", fact, run_id)
);

CREATE TABLE memory_receipts (
    tenant TEXT COLLATE "C" NOT NULL,
    "user" TEXT COLLATE "C" NOT NULL,
    key    TEXT COLLATE "C" NOT NULL,
    at     DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (tenant, "user", key)
);

CREATE TABLE profiles (
    tenant TEXT COLLATE "C" NOT NULL,
    "user" TEXT COLLATE "C" NOT NULL,
    key    TEXT COLLATE "C" NOT NULL,
    value  BYTEA NOT NULL,
    PRIMARY KEY (tenant, "user", key)
);
