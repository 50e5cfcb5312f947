-- Whatever a run waits for is a row here, with a kind, a deadline and one resolution.
-- The approver is '' where the kind has none.
ALTER TABLE approvals RENAME TO waits;
ALTER TABLE waits RENAME COLUMN expires_at TO deadline;
ALTER TABLE waits RENAME COLUMN decided_at TO resolved_at;
ALTER TABLE waits RENAME COLUMN decision TO resolution;
ALTER TABLE waits ADD COLUMN kind TEXT COLLATE "C" NOT NULL DEFAULT 'approval';

ALTER INDEX approvals_of_root RENAME TO waits_of_root;
ALTER INDEX approvals_expiring RENAME TO waits_by_deadline;
ALTER INDEX approvals_by_status RENAME TO waits_by_status;

-- A delayed run that has not started gets its timer.
INSERT INTO waits (id, tenant, run, seq, root, kind, approver, status, deadline)
SELECT 'timer_' || runs.id, runs.tenant, runs.n, 1, runs.n, 'timer', '', 'open', runs.due_at
FROM runs JOIN journal ON journal.run = runs.n AND journal.seq = 1
WHERE runs.ended_at IS NULL AND runs.status = 'queued' AND runs.epoch = 0 AND journal.data LIKE '%"due":%';
