-- What the runs of a batch have spent together, and the most that they may.
CREATE TABLE batches (
    id          TEXT COLLATE "C" PRIMARY KEY,  -- a digest of its owner and its key
    tenant      TEXT COLLATE "C" NOT NULL,
    pico        BIGINT NOT NULL,
    tokens      BIGINT NOT NULL,
    most_pico   BIGINT,
    most_tokens BIGINT
);

ALTER TABLE reservations ADD COLUMN batch TEXT COLLATE "C";
ALTER TABLE reservations ADD COLUMN tokens BIGINT NOT NULL DEFAULT 0;
CREATE INDEX reservations_of_batch ON reservations (batch) WHERE batch IS NOT NULL;
