CREATE TABLE migrations (
    number BIGINT PRIMARY KEY,
    tenant TEXT NOT NULL DEFAULT '',
    at     DOUBLE PRECISION NOT NULL
);

-- Each connection's latest commit. When a connection breaks, this says whether its last one happened.
CREATE TABLE receipts (
    connection TEXT COLLATE "C" PRIMARY KEY,
    tenant     TEXT NOT NULL DEFAULT '',
    number     BIGINT NOT NULL,
    closed     BIGINT NOT NULL DEFAULT 0,
    at         DOUBLE PRECISION NOT NULL
) WITH (fillfactor = 10);

-- Stands in for SQLite's RAISE(ABORT, ...) in a trigger.
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN RAISE integrity_constraint_violation USING MESSAGE = TG_ARGV[0]; END';
