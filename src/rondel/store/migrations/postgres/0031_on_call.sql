CREATE TABLE run_flags (
    run    BIGINT NOT NULL REFERENCES runs (n),
    flag   TEXT COLLATE "C" NOT NULL,
    tenant TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (run, flag)
);

CREATE INDEX run_flags_by_flag ON run_flags (flag, run);

-- Not as JSON, which refuses the NUL that another field may hold.
INSERT INTO run_flags (run, flag, tenant)
SELECT DISTINCT run, btrim(each, '"'), tenant
FROM journal, unnest(string_to_array(split_part(split_part(data, '"flags":[', 2), ']', 1), ',')) AS each
WHERE strpos(data, '"flags":["') > 0;

INSERT INTO run_flags (run, flag, tenant)
SELECT DISTINCT run, 'untrusted', tenant FROM journal WHERE strpos(data, '"untrusted":["') > 0
ON CONFLICT DO NOTHING;

CREATE TABLE paused_agents (
    agent  TEXT COLLATE "C" NOT NULL,
    tenant TEXT COLLATE "C" NOT NULL,
    at     DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (agent, tenant)
);

ALTER TABLE runs ADD COLUMN paused_by TEXT COLLATE "C";
CREATE INDEX runs_paused ON runs (paused_by, tenant) WHERE paused_by IS NOT NULL;
