-- Work that follows a run: write-backs, summaries and deliveries. A job holds only ids.
CREATE TABLE jobs (
    n          INTEGER PRIMARY KEY AUTOINCREMENT,  -- never used again, since finished jobs are deleted
    tenant     TEXT NOT NULL,
    run        INTEGER NOT NULL REFERENCES runs (n),
    kind       TEXT NOT NULL,
    subject    TEXT NOT NULL,
    lock       TEXT,           -- jobs that share one are done one at a time, in order
    status     TEXT NOT NULL,  -- queued, running or failed
    due_at     REAL,           -- for one that is running, the end of its lease; NULL once it has failed
    epoch      INTEGER NOT NULL DEFAULT 0,
    failures   INTEGER NOT NULL DEFAULT 0,
    error      BLOB,           -- JSON
    created_at REAL NOT NULL
);

CREATE INDEX jobs_due ON jobs (kind, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX jobs_of_lock ON jobs (lock, n) WHERE lock IS NOT NULL;
CREATE INDEX jobs_of_run ON jobs (run);

-- The journal entry that holds the summary of the turns before first_turn.
ALTER TABLE threads ADD COLUMN summary_run INTEGER;
ALTER TABLE threads ADD COLUMN summary_seq INTEGER;

-- Days are counted from 1970 in UTC, and money in millionths of a millionth of a dollar.
CREATE TABLE spend (
    day           INTEGER NOT NULL,
    tenant        TEXT NOT NULL,
    "user"        TEXT NOT NULL,
    agent         TEXT NOT NULL,
    calls         INTEGER NOT NULL,
    unpriced      INTEGER NOT NULL,
    input_tokens  INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    pico          INTEGER NOT NULL,
    PRIMARY KEY (day, tenant, "user", agent)
);

-- A sum over spend for each cap in use, and the row that a reservation locks. '' stands for all.
CREATE TABLE spend_totals (
    day    INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    "user" TEXT NOT NULL,
    agent  TEXT NOT NULL,
    pico   INTEGER NOT NULL,
    PRIMARY KEY (day, tenant, "user", agent)
);

-- The worst case of each model call that is under a spend cap and not yet settled.
CREATE TABLE reservations (
    run    INTEGER NOT NULL REFERENCES runs (n),
    job    TEXT NOT NULL,  -- the kind of job that makes the call, or '' for the run itself
    day    INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    "user" TEXT NOT NULL,
    agent  TEXT NOT NULL,
    pico   INTEGER NOT NULL,
    PRIMARY KEY (run, job)
);
