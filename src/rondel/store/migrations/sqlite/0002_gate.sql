-- What is asked is in the journal, at (run, seq). The decision is here, because the run's driver may be
-- writing the journal when a person decides.
CREATE TABLE approvals (
    n          INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    tenant     TEXT NOT NULL,
    run        INTEGER NOT NULL REFERENCES runs (n),  -- the run whose leg it is
    seq        INTEGER NOT NULL,
    root       INTEGER NOT NULL REFERENCES runs (n),  -- the run that waits for it
    approver   TEXT NOT NULL,
    status     TEXT NOT NULL,  -- open, approved, denied, expired, or closed because its run ended
    expires_at REAL NOT NULL,
    decided_at REAL,
    decision   BLOB            -- JSON: who decided, their reason, the edited arguments
);

CREATE INDEX approvals_of_root ON approvals (root, status);
CREATE INDEX approvals_expiring ON approvals (expires_at) WHERE status = 'open';
CREATE INDEX approvals_by_status ON approvals (status, n);

-- Attached files and the images in tool results. The journal refers to them by id.
CREATE TABLE files (
    id     TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    run    INTEGER NOT NULL REFERENCES runs (n),
    label  BLOB NOT NULL,  -- JSON: the media type and the name
    data   BLOB NOT NULL
);

CREATE INDEX files_of_run ON files (run);

-- Workers serve every tenant, so these rows belong to none.
CREATE TABLE workers (
    id          TEXT NOT NULL,
    tenant      TEXT NOT NULL DEFAULT '',
    agent       TEXT NOT NULL,
    alive_until REAL NOT NULL,
    PRIMARY KEY (id, agent)
);
