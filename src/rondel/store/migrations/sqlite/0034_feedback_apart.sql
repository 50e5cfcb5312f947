-- A run keeps its user's rating and staff's side by side.
CREATE TABLE feedback_apart (
    run     INTEGER NOT NULL REFERENCES runs (n),
    tenant  TEXT NOT NULL,
    rating  TEXT NOT NULL,  -- up or down
    comment BLOB,  -- JSON
    at      REAL NOT NULL,
    by_user INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (run, by_user)
);

INSERT INTO feedback_apart SELECT * FROM feedback;
DROP TABLE feedback;
ALTER TABLE feedback_apart RENAME TO feedback;
CREATE INDEX feedback_by_rating ON feedback (rating, run);
