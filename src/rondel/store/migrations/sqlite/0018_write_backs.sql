-- Where, in the episode of that run, the sentence that states the fact begins and ends.
ALTER TABLE memory_sources ADD COLUMN start INTEGER;
ALTER TABLE memory_sources ADD COLUMN stop INTEGER;

-- A write-back's subject stands for its person. It waits for no other job, so it has no lock.
UPDATE jobs SET subject = lock, lock = NULL WHERE kind = 'write_back' AND lock IS NOT NULL;
CREATE INDEX jobs_of_person ON jobs (subject, n) WHERE kind = 'write_back';
