-- A person's messages that joined a run, as an answer or as steering, in place of starting one.
-- They are here, because the run's driver may be writing the journal when one comes.
CREATE TABLE mailbox (
    n        INTEGER PRIMARY KEY,
    id       TEXT NOT NULL UNIQUE,  -- that of the run which it becomes, if it comes too late
    tenant   TEXT NOT NULL,
    run      INTEGER NOT NULL REFERENCES runs (n),
    key_hash TEXT,
    kind     TEXT NOT NULL,  -- answer or steering
    unread   INTEGER NOT NULL,
    seq      INTEGER NOT NULL,  -- the run's entries after this one follow from it
    at       REAL NOT NULL,  -- this and the next two are its `run.queued` entry
    data     TEXT NOT NULL,
    body     BLOB
);

CREATE INDEX mailbox_of_run ON mailbox (run, n);
CREATE UNIQUE INDEX mailbox_one_key ON mailbox (key_hash) WHERE key_hash IS NOT NULL;

-- How many are unread. A driver reads this row at each write anyway.
ALTER TABLE runs ADD COLUMN mail INTEGER NOT NULL DEFAULT 0;
