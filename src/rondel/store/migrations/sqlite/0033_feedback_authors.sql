-- Whether the run's user wrote the comment. They are shown no other.
ALTER TABLE feedback ADD COLUMN by_user INTEGER NOT NULL DEFAULT 0;
