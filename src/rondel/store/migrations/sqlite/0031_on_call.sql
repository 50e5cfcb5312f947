-- Each run's flags, so that finding the flagged ones reads no journal.
CREATE TABLE run_flags (
    run    INTEGER NOT NULL REFERENCES runs (n),
    flag   TEXT NOT NULL,
    tenant TEXT NOT NULL,
    PRIMARY KEY (run, flag)
);

CREATE INDEX run_flags_by_flag ON run_flags (flag, run);

INSERT INTO run_flags (run, flag, tenant)
SELECT DISTINCT run, each.value, tenant FROM journal, json_each(data, '$.flags') AS each
WHERE data LIKE '%"flags":["%';

INSERT OR IGNORE INTO run_flags (run, flag, tenant)
SELECT run, 'untrusted', tenant FROM journal WHERE data LIKE '%"untrusted":["%';

CREATE TABLE paused_agents (
    agent  TEXT NOT NULL,
    tenant TEXT NOT NULL,  -- '' for all tenants
    at     REAL NOT NULL,
    PRIMARY KEY (agent, tenant)
);

-- The paused agent that a queued run waits for. It may be a sub-agent, or one that the run was handed to.
ALTER TABLE runs ADD COLUMN paused_by TEXT;
CREATE INDEX runs_paused ON runs (paused_by, tenant) WHERE paused_by IS NOT NULL;
