-- Erasing a person is a DELETE by tenant and "user" on each of these tables, in any order.

CREATE TABLE people (
    tenant    TEXT NOT NULL,
    "user"    TEXT NOT NULL,
    -- Random, and new whenever a memory changes or goes. With next_n, it tells a cache what it lacks.
    version   TEXT NOT NULL,
    next_n    INTEGER NOT NULL DEFAULT 0,
    forgot_at REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant, "user")
);

CREATE TABLE memories (
    tenant      TEXT NOT NULL,
    "user"      TEXT NOT NULL,
    n           INTEGER NOT NULL,  -- the order in which the person's memories were stored
    id          TEXT NOT NULL,
    kind        TEXT NOT NULL,     -- 'fact' or 'episode'
    at          REAL NOT NULL,
    replaced_at REAL,              -- once it is history, and no longer searched
    replaced_by TEXT,
    run_id      TEXT,              -- the turn that it came from
    thread      TEXT,
    speaker     TEXT,
    preference  INTEGER NOT NULL,  -- 1 for a fact about how to answer
    attribute   TEXT,
    value       BLOB,              -- what a current fact puts on the profile card, under its attribute
    digest      TEXT NOT NULL,     -- the same for exact duplicates
    -- What ranking needs, so that it never reads the text.
    question    REAL NOT NULL,     -- the share of the text that asks something
    terms       BLOB NOT NULL,
    embedder    TEXT,
    vector      BLOB,              -- little-endian float32; NULL until an embedder is at hand
    text        BLOB NOT NULL,
    UNIQUE (tenant, "user", n),
    UNIQUE (tenant, "user", id)
);

CREATE UNIQUE INDEX memories_one_attribute ON memories (tenant, "user", attribute)
    WHERE attribute IS NOT NULL AND replaced_at IS NULL;
CREATE INDEX memories_hot ON memories (tenant, "user", at, n) WHERE preference = 1 AND replaced_at IS NULL;
CREATE INDEX memories_alike ON memories (tenant, "user", digest);
CREATE INDEX memories_of_run ON memories (tenant, "user", run_id) WHERE run_id IS NOT NULL;
CREATE INDEX memories_history ON memories (tenant, "user", replaced_by) WHERE replaced_by IS NOT NULL;

-- Every turn that stated or repeated a fact.
CREATE TABLE memory_sources (
    tenant TEXT NOT NULL,
    "user" TEXT NOT NULL,
    fact   TEXT NOT NULL,
    run_id TEXT NOT NULL,
    PRIMARY KEY (tenant, "user", fact, run_id)
);

-- The write-backs, and calls of the forget tool, that have been applied.
CREATE TABLE memory_receipts (
    tenant TEXT NOT NULL,
    "user" TEXT NOT NULL,
    key    TEXT NOT NULL,
    at     REAL NOT NULL,
    PRIMARY KEY (tenant, "user", key)
);

-- What the application has put on the profile card.
CREATE TABLE profiles (
    tenant TEXT NOT NULL,
    "user" TEXT NOT NULL,
    key    TEXT NOT NULL,
    value  BLOB NOT NULL,
    PRIMARY KEY (tenant, "user", key)
);
