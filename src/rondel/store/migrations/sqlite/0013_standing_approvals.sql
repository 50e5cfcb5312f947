-- Who gave one, and when, is in the row of the approval that it came with.
CREATE TABLE standing_approvals (
    n         INTEGER PRIMARY KEY,
    id        TEXT NOT NULL UNIQUE,
    tenant    TEXT NOT NULL,
    approval  TEXT NOT NULL,
    run       INTEGER NOT NULL REFERENCES runs (n),  -- the run that waited for that approval
    on_thread INTEGER NOT NULL,
    reach     TEXT NOT NULL,  -- run or thread
    agent     TEXT NOT NULL,
    tool      TEXT NOT NULL,
    held_to   BLOB NOT NULL  -- JSON: the values that a call must have, and the tool's schema
);

CREATE INDEX standing_approvals_of_thread ON standing_approvals (on_thread, tool);
CREATE INDEX standing_approvals_of_run ON standing_approvals (run);
