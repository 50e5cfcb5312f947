-- Parts of a cap on a whole tenant or agent, under the key of its row in spend_totals. Only PostgreSQL cuts any.
CREATE TABLE spend_slices (
    n      INTEGER PRIMARY KEY,
    day    INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    "user" TEXT NOT NULL,
    agent  TEXT NOT NULL,
    spent  INTEGER NOT NULL,
    unused INTEGER NOT NULL
);

CREATE INDEX spend_slices_of_total ON spend_slices (tenant, "user", agent, day);
