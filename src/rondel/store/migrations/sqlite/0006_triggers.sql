-- How far each cron trigger has got.
CREATE TABLE schedules (
    tenant   TEXT NOT NULL,
    agent    TEXT NOT NULL,
    source   TEXT NOT NULL,  -- cron:NAME
    schedule TEXT NOT NULL,  -- the expression and the time zone
    settled  REAL NOT NULL,  -- every tick up to here was fired or dropped
    PRIMARY KEY (tenant, agent, source)
);

-- A tick or a webhook event, with the run that it became or the reason why it became none.
CREATE TABLE firings (
    tenant TEXT NOT NULL,
    source TEXT NOT NULL,  -- cron:NAME or webhook:NAME
    key    TEXT NOT NULL,  -- a digest of the tick, or of the event's id
    agent  TEXT NOT NULL,
    "user" TEXT NOT NULL,
    at     REAL NOT NULL,
    run_id TEXT,
    error  TEXT,
    body   BLOB,           -- JSON: the payload as text, kept only while there is no run
    PRIMARY KEY (tenant, source, key)
);

CREATE INDEX firings_with_run ON firings (tenant, source, agent, at) WHERE run_id IS NOT NULL;
CREATE INDEX firings_rejected ON firings (at) WHERE error IS NOT NULL;

-- Other programs insert here, so its text is plain: neither escaped nor packed. See docs/triggers.md.
CREATE TABLE inbox (
    id         INTEGER PRIMARY KEY,
    agent      TEXT NOT NULL CHECK (typeof(agent) = 'text'),
    input      TEXT,
    tenant     TEXT DEFAULT 'default',
    "user"     TEXT,
    thread     TEXT,
    key        TEXT,
    context    TEXT,
    delay      REAL,
    created_at REAL NOT NULL DEFAULT ((julianday('now') - 2440587.5) * 86400),
    run_id     TEXT,
    error      TEXT,
    unserved   INTEGER NOT NULL DEFAULT 0  -- 1 where the only error is that no worker had the agent
);

CREATE INDEX inbox_open ON inbox (agent, id) WHERE run_id IS NULL AND (error IS NULL OR unserved = 1);
CREATE INDEX inbox_unmarked ON inbox (agent, id) WHERE run_id IS NULL AND error IS NULL;
CREATE INDEX inbox_rejected ON inbox (id) WHERE error IS NOT NULL;

-- SQLite stores any bytes as text, and one value that is not UTF-8 would fail every query that met it.
CREATE VIEW inbox_bytes AS SELECT
    id,
    CAST(agent AS BLOB) AS agent,
    CAST(input AS BLOB) AS input,
    CAST(tenant AS BLOB) AS tenant,
    CAST("user" AS BLOB) AS "user",
    CAST(thread AS BLOB) AS thread,
    CAST(key AS BLOB) AS key,
    CAST(context AS BLOB) AS context,
    CAST(delay AS BLOB) AS delay,
    CAST(created_at AS REAL) AS created_at,
    CAST(error AS BLOB) AS error
FROM inbox;

-- The agents that a worker on this database has ever had. They tell an absent worker from a mistyped name.
CREATE TABLE inbox_agents (
    agent  TEXT PRIMARY KEY,
    tenant TEXT NOT NULL DEFAULT ''  -- '' because an agent serves every tenant
);
