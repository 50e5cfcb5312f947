-- The agent that makes the call after a hand-off, where it has spend caps of its own.
ALTER TABLE reservations ADD COLUMN handed_to TEXT;
