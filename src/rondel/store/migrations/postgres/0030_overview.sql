-- The latest rating of each run.
CREATE TABLE feedback (
    run     BIGINT PRIMARY KEY REFERENCES runs (n),
    tenant  TEXT COLLATE "C" NOT NULL,
    rating  TEXT COLLATE "C" NOT NULL,  -- up or down
    comment BYTEA,  -- JSON
    at      DOUBLE PRECISION NOT NULL
);

CREATE INDEX feedback_by_rating ON feedback (rating, run);

-- The legs that were started and failed. Each is in the journal, at (run, seq).
CREATE TABLE tool_errors (
    run    BIGINT NOT NULL REFERENCES runs (n),
    seq    BIGINT NOT NULL,
    root   BIGINT NOT NULL,  -- the run itself, or for a sub-agent's the one at the top
    tenant TEXT COLLATE "C" NOT NULL,
    tool   TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (run, seq)
);

CREATE INDEX tool_errors_of_root ON tool_errors (root, tool);
CREATE INDEX tool_errors_of_tool ON tool_errors (tool, root);

INSERT INTO tool_errors (run, seq, root, tenant, tool)
SELECT run, seq, root, tenant, tool FROM (
    SELECT run, seq, coalesce(root, n) AS root, runs.tenant, (
        SELECT max(started.data::json ->> 'tool') FROM journal AS started
        WHERE started.run = finished.run
        AND CASE WHEN started.type = 'leg.started' THEN started.data::json ->> 'leg' = finished.data::json ->> 'leg' END
    ) AS tool
    FROM journal AS finished JOIN runs ON runs.n = finished.run
    WHERE CASE WHEN type = 'leg.finished' AND data NOT LIKE '%"outcome":"ok"%' THEN
        (data::json ->> 'outcome' IN ('error', 'declined') OR data::json ->> 'outcome' IN ('interrupted', 'unknown') AND status <> 'cancelled')
        AND data NOT LIKE '%"copied":true%' AND data NOT LIKE '%"reused":true%' AND data NOT LIKE '%"refused":true%'
    END
) AS failed WHERE tool IS NOT NULL;

-- An ended run's bill and its working time. They are set by the write that ends it, and have no index,
-- so they cost a run no further write.
ALTER TABLE runs ADD COLUMN pico BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN unreported_pico BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN millis BIGINT;

UPDATE runs SET (pico, unreported_pico, millis) = (
    SELECT
        coalesce(sum(CASE WHEN estimated THEN 0 ELSE amount END), 0),
        coalesce(sum(CASE WHEN estimated THEN amount ELSE 0 END), 0),
        max(round(1000 * seconds))
    FROM (
        SELECT
            round(1e12 * least(1e6, CAST(coalesce(data::json -> 'usage' ->> 'usd', data::json ->> 'usd', '0') AS NUMERIC))) AS amount,
            data LIKE '%"estimated":true%' AS estimated,
            CAST(data::json ->> 'seconds' AS NUMERIC) AS seconds
        FROM journal WHERE run = runs.n
        AND (type = 'run.ended' OR type IN ('aside.replied', 'aside.failed') AND data LIKE '%"job":%')
    ) AS charges
) WHERE ended_at IS NOT NULL;

-- The share of each count that is a worst case, because the provider never said what the call used.
ALTER TABLE spend ADD COLUMN unreported_calls BIGINT NOT NULL DEFAULT 0;
ALTER TABLE spend ADD COLUMN unreported_unpriced BIGINT NOT NULL DEFAULT 0;
ALTER TABLE spend ADD COLUMN unreported_input_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE spend ADD COLUMN unreported_output_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE spend ADD COLUMN unreported_pico BIGINT NOT NULL DEFAULT 0;
