CREATE TABLE reminders (
    id         TEXT PRIMARY KEY,
    tenant     TEXT NOT NULL,
    "user"     TEXT NOT NULL,
    agent      TEXT NOT NULL,
    thread     TEXT NOT NULL,  -- its name; empty for a new thread each time
    next_at    REAL NOT NULL,
    timezone   TEXT NOT NULL,  -- the one in which next_at was worked out
    created_at REAL NOT NULL,
    last_run   TEXT,
    stamp      TEXT NOT NULL,
    body       BLOB NOT NULL  -- JSON: its text, its schedule and its runs' context
);

CREATE INDEX reminders_due ON reminders (next_at, id);
CREATE INDEX reminders_of_person ON reminders (tenant, "user", thread);
