-- Given only the queued runs, PostgreSQL's planner prefers an index that makes it read a tenant's whole backlog.
CREATE INDEX runs_due_by_tenant ON runs (status, agent, tenant, due_at, n) WHERE head = 1;
