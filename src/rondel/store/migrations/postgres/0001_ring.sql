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

-- An index entry holds about 2,700 bytes. A run is refused at once if a later write of it would not fit.
ALTER TABLE threads ADD CONSTRAINT names_fit CHECK (octet_length(tenant) + octet_length("user") <= 2000);
