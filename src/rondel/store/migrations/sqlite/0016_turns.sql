-- The number by which the users of a tenant take turns. It is 0 once the run has ended.
ALTER TABLE runs ADD COLUMN person INTEGER NOT NULL DEFAULT 0;
CREATE INDEX runs_due_by_person ON runs (status, agent, tenant, person, due_at, n)
    WHERE head = 1 AND status = 'queued';

-- Above 0 for a queued run that may have killed its last worker.
ALTER TABLE runs ADD COLUMN suspect INTEGER NOT NULL DEFAULT 0;
CREATE INDEX runs_suspected ON runs (suspect) WHERE suspect > 0;

-- A page of memories starts where the last one ended. The condition is always true, and keeps SQLite from
-- choosing this index for other queries.
CREATE INDEX memories_by_time ON memories (tenant, "user", at, n) WHERE at IS NOT NULL;
