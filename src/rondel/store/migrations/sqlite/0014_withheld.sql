-- What a forget or a correction keeps from models, run by run. It holds no text.
CREATE TABLE withheld (
    tenant    TEXT NOT NULL,
    "user"    TEXT NOT NULL,
    run_id    TEXT NOT NULL,
    extent    INTEGER NOT NULL,  -- see core/withheld.py
    learnable TEXT NOT NULL,     -- JSON: the places of the sentences that its write-back may still read
    at        REAL NOT NULL,     -- when the run was last looked through
    PRIMARY KEY (tenant, "user", run_id)
);

-- Earlier forgets marked no runs, so nothing that was said before them may be in a summary.
ALTER TABLE people ADD COLUMN unmarked_until REAL NOT NULL DEFAULT 0;
UPDATE people SET unmarked_until = forgot_at;

CREATE INDEX withheld_of_run ON withheld (run_id);
