CREATE TABLE reminders (
    id         TEXT COLLATE "C" PRIMARY KEY,
    tenant     TEXT COLLATE "C" NOT NULL,
    "user"     TEXT COLLATE "C" NOT NULL,
    agent      TEXT COLLATE "C" NOT NULL,
    thread     TEXT COLLATE "C" NOT NULL,  -- its name; empty for a new thread each time
    next_at    DOUBLE PRECISION NOT NULL,
    timezone   TEXT COLLATE "C" NOT NULL,  -- the one in which next_at was worked out
    created_at DOUBLE PRECISION NOT NULL,
    last_run   TEXT COLLATE "C",
    stamp      TEXT COLLATE "C" NOT NULL,
    body       BYTEA NOT NULL  -- JSON: its text, its schedule and its runs' context
);

CREATE INDEX reminders_due ON reminders (next_at, id);
CREATE INDEX reminders_of_person ON reminders (tenant, "user", thread);
