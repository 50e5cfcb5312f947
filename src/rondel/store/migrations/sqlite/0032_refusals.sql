-- How often a webhook or a channel has turned a request away unread. It holds nothing that a request said.
CREATE TABLE refusals (
    tenant   TEXT NOT NULL,
    source   TEXT NOT NULL,  -- webhook:NAME or channel:NAME
    reason   TEXT NOT NULL,
    agent    TEXT NOT NULL,
    requests INTEGER NOT NULL,
    first_at REAL NOT NULL,
    last_at  REAL NOT NULL,
    PRIMARY KEY (tenant, source, reason)
);
