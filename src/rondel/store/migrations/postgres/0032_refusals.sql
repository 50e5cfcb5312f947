-- How often a webhook or a channel has turned a request away unread. It holds nothing that a request said.
CREATE TABLE refusals (
    tenant   TEXT COLLATE "C" NOT NULL,
    source   TEXT COLLATE "C" NOT NULL,  -- webhook:NAME or channel:NAME
    reason   TEXT COLLATE "C" NOT NULL,
    agent    TEXT COLLATE "C" NOT NULL,
    requests BIGINT NOT NULL,
    first_at DOUBLE PRECISION NOT NULL,
    last_at  DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (tenant, source, reason)
);
