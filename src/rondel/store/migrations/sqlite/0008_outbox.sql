-- A message for one target that has not arrived yet. Its job has the status, the timer and the last error.
CREATE TABLE deliveries (
    id       TEXT PRIMARY KEY,
    tenant   TEXT NOT NULL,
    "user"   TEXT NOT NULL,
    run      INTEGER NOT NULL REFERENCES runs (n),
    job      INTEGER NOT NULL UNIQUE REFERENCES jobs (n) ON DELETE CASCADE,
    approval TEXT NOT NULL,  -- the id of the approval that it asks for, or '' for a result
    target   TEXT NOT NULL,  -- a digest, since a URL may hold a token
    label    TEXT NOT NULL,
    body     BLOB,           -- for a webhook, the bytes of every try, which belong to the run's user
    UNIQUE (run, approval, target)
);
