ALTER TABLE waits ADD COLUMN set_at DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN set_at DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE workers ADD COLUMN set_at DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN held DOUBLE PRECISION NOT NULL DEFAULT 0;

-- Any role may listen on a channel that it can name. Each of Rondel's starts with this random word.
CREATE TABLE channel (
    name   TEXT COLLATE "C" NOT NULL,
    tenant TEXT NOT NULL DEFAULT ''
);

INSERT INTO channel (name) VALUES (replace(CAST(gen_random_uuid() AS TEXT), '-', ''));

-- It runs as its owner, because a program that fills the inbox may not read the word.
CREATE OR REPLACE FUNCTION inbox_news() RETURNS trigger LANGUAGE plpgsql
    SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    EXECUTE format('SELECT pg_notify(name, ''inbox'') FROM %I.channel', TG_TABLE_SCHEMA);
    RETURN NULL;
END $body$;

REVOKE EXECUTE ON FUNCTION inbox_news() FROM PUBLIC;
