-- Who did what. People appear only under pseudonyms, and nothing that anyone said is here.
CREATE TABLE audit (
    n       INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant  TEXT NOT NULL,  -- '' for what concerns all tenants
    at      REAL NOT NULL,
    action  TEXT NOT NULL,
    subject TEXT,           -- whom it concerns
    actor   TEXT,           -- who did it
    run_id  TEXT,
    details TEXT NOT NULL   -- JSON
);

CREATE INDEX audit_of_subject ON audit (subject, n) WHERE subject IS NOT NULL;
CREATE INDEX audit_of_actor ON audit (actor, n) WHERE actor IS NOT NULL;
CREATE INDEX audit_erasures ON audit (n) WHERE action = 'erase';

CREATE TRIGGER audit_no_update BEFORE UPDATE ON audit
BEGIN SELECT RAISE(ABORT, 'The audit is append-only.'); END;

CREATE TRIGGER audit_no_delete BEFORE DELETE ON audit
BEGIN SELECT RAISE(ABORT, 'The audit is append-only.'); END;

-- REPLACE would delete a row without firing the trigger above.
CREATE TRIGGER audit_no_replace BEFORE INSERT ON audit WHEN EXISTS (SELECT 1 FROM audit WHERE n = NEW.n)
BEGIN SELECT RAISE(ABORT, 'The audit is append-only.'); END;

CREATE TABLE audit_secrets (
    tenant TEXT PRIMARY KEY,
    secret TEXT NOT NULL
);

-- The only link from a name to its rows in the audit. Erasure deletes it.
CREATE TABLE pseudonyms (
    tenant    TEXT NOT NULL,
    name_hash TEXT NOT NULL,  -- keyed with the tenant's secret
    pseudonym TEXT NOT NULL,  -- random
    salt      TEXT NOT NULL,  -- for the words of theirs that a row's details would otherwise hold
    PRIMARY KEY (tenant, name_hash)
);

-- Set once a thread is nobody's, and its runs are blank.
ALTER TABLE threads ADD COLUMN erased_at REAL;

-- For retention.
CREATE INDEX runs_expiring ON runs (tenant, ended_at) WHERE ended_at IS NOT NULL AND root IS NULL;
-- The condition is always true. Without it, SQLite would read a whole tenant to sort one person's by time.
CREATE INDEX memories_expiring ON memories (tenant, at) WHERE at IS NOT NULL;
CREATE INDEX journal_summaries ON journal (run) WHERE type = 'thread.summarised' AND body IS NOT NULL;
CREATE INDEX approvals_of_run ON approvals (run);
