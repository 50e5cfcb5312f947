-- When the row's deadline was set. A time that is still to come shows that the clock has been put back.
ALTER TABLE waits ADD COLUMN set_at REAL NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN set_at REAL NOT NULL DEFAULT 0;
ALTER TABLE workers ADD COLUMN set_at REAL NOT NULL DEFAULT 0;

-- Seconds from the latest claim to the latest renewal, without any step of the clock.
ALTER TABLE runs ADD COLUMN held REAL NOT NULL DEFAULT 0;
