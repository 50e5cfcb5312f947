-- The number by which the users of a tenant take turns, as in runs.
ALTER TABLE jobs ADD COLUMN person INTEGER NOT NULL DEFAULT 0;
CREATE INDEX jobs_due_by_person ON jobs (kind, tenant, person, due_at, n) WHERE due_at IS NOT NULL;
