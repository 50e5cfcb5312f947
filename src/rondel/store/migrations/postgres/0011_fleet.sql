CREATE INDEX runs_due_by_tenant ON runs (status, agent, tenant, due_at, n) WHERE head = 1 AND status = 'queued';
CREATE INDEX jobs_due_by_tenant ON jobs (kind, tenant, due_at, n) WHERE due_at IS NOT NULL;
CREATE INDEX workers_of_agent ON workers (agent, alive_until);
