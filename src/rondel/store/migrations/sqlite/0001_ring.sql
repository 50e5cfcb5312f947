-- "user" is '' where there is none, because NULLs would slip past the unique indexes.
-- Times are seconds since 1970.

CREATE TABLE threads (
    n           INTEGER PRIMARY KEY,
    tenant      TEXT NOT NULL,
    "user"      TEXT NOT NULL,
    agent       TEXT NOT NULL,
    name        TEXT NOT NULL,
    unfinished  INTEGER NOT NULL DEFAULT 0,
    -- The next run is shown the turns from first_turn up to, but not including, next_turn.
    first_turn  INTEGER NOT NULL DEFAULT 0,
    next_turn   INTEGER NOT NULL DEFAULT 0,
    UNIQUE (tenant, "user", agent, name)
);

CREATE TABLE runs (
    n           INTEGER PRIMARY KEY,  -- the order of submission
    id          TEXT NOT NULL UNIQUE,
    tenant      TEXT NOT NULL,
    agent       TEXT NOT NULL,
    thread      INTEGER NOT NULL REFERENCES threads (n),
    root        INTEGER REFERENCES runs (n),  -- for a sub-agent's run, the run that it works under
    key_hash    TEXT,
    status      TEXT NOT NULL,
    head        INTEGER NOT NULL,     -- 1 for the one run that may work on its thread
    turn        INTEGER,              -- its place in the thread's history, given at the commit
    epoch       INTEGER NOT NULL DEFAULT 0,
    renewed_at  REAL,
    lease_until REAL,
    lapsed      INTEGER NOT NULL DEFAULT 0,
    created_at  REAL NOT NULL,
    due_at      REAL NOT NULL,
    ended_at    REAL,
    CHECK (status <> 'running' OR head = 1 OR root IS NOT NULL)
);

CREATE UNIQUE INDEX runs_one_head ON runs (thread) WHERE head = 1;
CREATE UNIQUE INDEX runs_one_key ON runs (key_hash) WHERE key_hash IS NOT NULL;
CREATE INDEX runs_due ON runs (status, agent, due_at, n) WHERE head = 1;
CREATE INDEX runs_under ON runs (root) WHERE root IS NOT NULL;
CREATE INDEX runs_of_thread ON runs (thread, turn, status, n);

CREATE TABLE journal (
    run    INTEGER NOT NULL REFERENCES runs (n),
    seq    INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    type   TEXT NOT NULL,
    at     REAL NOT NULL,
    data   TEXT NOT NULL,  -- JSON: ids, counts and money
    body   BLOB,           -- JSON: the text, which belongs to the run's user and may be blanked
    UNIQUE (run, seq)
);

-- Instructions, tool definitions and the output schema, shared by the runs that started with them.
CREATE TABLE pins (
    tenant TEXT NOT NULL,
    hash   TEXT NOT NULL,
    body   BLOB NOT NULL,
    PRIMARY KEY (tenant, hash)
);
