-- What the runs of a batch have spent together, and the most that they may.
CREATE TABLE batches (
    id          TEXT PRIMARY KEY,  -- a digest of its owner and its key
    tenant      TEXT NOT NULL,
    pico        INTEGER NOT NULL,
    tokens      INTEGER NOT NULL,
    most_pico   INTEGER,
    most_tokens INTEGER
);

ALTER TABLE reservations ADD COLUMN batch TEXT;
ALTER TABLE reservations ADD COLUMN tokens INTEGER NOT NULL DEFAULT 0;
CREATE INDEX reservations_of_batch ON reservations (batch) WHERE batch IS NOT NULL;
