CREATE TABLE chat_posts (
    run     BIGINT NOT NULL REFERENCES runs (n) ON DELETE CASCADE,
    slot    TEXT COLLATE "C" NOT NULL,
    part    INTEGER NOT NULL,
    tenant  TEXT COLLATE "C" NOT NULL,
    "user"  TEXT COLLATE "C" NOT NULL,
    message TEXT COLLATE "C",
    content TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (run, slot, part)
);
CREATE INDEX chat_posts_of_people ON chat_posts (tenant, "user");

CREATE TABLE chat_quotes (
    run    BIGINT NOT NULL REFERENCES runs (n) ON DELETE CASCADE,
    file   TEXT COLLATE "C" NOT NULL,
    tenant TEXT COLLATE "C" NOT NULL,
    "user" TEXT COLLATE "C" NOT NULL,
    quote  TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (run, file)
);
CREATE INDEX chat_quotes_of_people ON chat_quotes (tenant, "user");
CREATE INDEX chat_quotes_by_place ON chat_quotes (quote);

CREATE TABLE chat_listeners (
    tenant  TEXT COLLATE "C" NOT NULL,
    channel TEXT COLLATE "C" NOT NULL,
    holder  TEXT COLLATE "C" NOT NULL,
    until   DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (tenant, channel)
);

CREATE INDEX threads_of_channels ON threads (name) WHERE substr(name, 1, 8) = 'channel:';
