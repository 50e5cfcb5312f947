-- Lists of runs. A running one is left out, so that a run which starts at once is entered only as it ends.
CREATE INDEX runs_by_status ON runs (status, agent, n) WHERE status <> 'running' AND root IS NULL;
CREATE INDEX runs_of_tenant ON runs (tenant, status, agent, n) WHERE status <> 'running' AND root IS NULL;
CREATE INDEX sub_runs_by_status ON runs (status, agent, n) WHERE status <> 'running' AND root IS NOT NULL;
CREATE INDEX sub_runs_of_tenant ON runs (tenant, status, agent, n)
    WHERE status <> 'running' AND root IS NOT NULL;
CREATE INDEX runs_by_creation ON runs (created_at);
CREATE INDEX threads_by_name ON threads (name, tenant, "user");

-- Lists of approvals, which have no use for the other kinds of wait.
DROP INDEX waits_by_status;
CREATE INDEX waits_by_status ON waits (status, n) WHERE kind = 'approval';
CREATE INDEX waits_of_tenant ON waits (tenant, n) WHERE kind = 'approval';
CREATE INDEX waits_of_tenant_by_status ON waits (tenant, status, n) WHERE kind = 'approval';
CREATE INDEX waits_by_setting ON waits (set_at) WHERE status = 'open';

-- What retention has yet to clear. The bare hashes of webhook events stay for ever, and are left out.
CREATE INDEX firings_expiring ON firings (tenant, at)
    WHERE "user" <> '' OR run_id IS NULL OR substr(source, 1, 5) = 'cron:';
CREATE INDEX inbox_expiring ON inbox (tenant, created_at) WHERE run_id IS NOT NULL;

-- What erasure looks for.
CREATE INDEX firings_of_user ON firings (tenant, "user") WHERE "user" <> '';
CREATE INDEX inbox_of_run ON inbox (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX api_keys_of_user ON api_keys (tenant, "user");
CREATE INDEX spend_of_user ON spend ("user", tenant, day);
CREATE INDEX spend_totals_of_user ON spend_totals ("user", tenant);
CREATE INDEX pseudonyms_by_salt ON pseudonyms (tenant, salt);

DROP INDEX audit_erasures;
CREATE INDEX audit_of_action ON audit (action, n);
CREATE INDEX audit_of_tenant ON audit (tenant, n);
CREATE INDEX audit_of_run ON audit (run_id, n) WHERE run_id IS NOT NULL;

CREATE INDEX deliveries_of_tenant ON deliveries (tenant, id);
CREATE INDEX deliveries_of_user ON deliveries (tenant, "user", id);
CREATE INDEX standing_approvals_of_tenant ON standing_approvals (tenant, id);
CREATE INDEX jobs_running ON jobs (kind, status, due_at) WHERE status = 'running';
