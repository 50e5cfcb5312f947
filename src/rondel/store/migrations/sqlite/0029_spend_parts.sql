-- Only PostgreSQL uses more than one part.
CREATE TABLE spend_in_parts (
    day           INTEGER NOT NULL,
    tenant        TEXT NOT NULL,
    "user"        TEXT NOT NULL,
    agent         TEXT NOT NULL,
    calls         INTEGER NOT NULL,
    unpriced      INTEGER NOT NULL,
    input_tokens  INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    pico          INTEGER NOT NULL,
    part          INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (day, tenant, "user", agent, part)
);

INSERT INTO spend_in_parts SELECT *, 0 FROM spend;
DROP TABLE spend;
ALTER TABLE spend_in_parts RENAME TO spend;
CREATE INDEX spend_of_user ON spend ("user", tenant, day);
