-- The messages that a run has in a chat, until its end has been posted. See channels/posting.py.
CREATE TABLE chat_posts (
    run     INTEGER NOT NULL REFERENCES runs (n) ON DELETE CASCADE,
    slot    TEXT NOT NULL,
    part    INTEGER NOT NULL,
    tenant  TEXT NOT NULL,
    "user"  TEXT NOT NULL,  -- whom it was posted to, who may be an approver
    message TEXT,           -- its id at the service, or NULL while that is not known
    content TEXT NOT NULL,  -- a digest
    PRIMARY KEY (run, slot, part)
);
CREATE INDEX chat_posts_of_people ON chat_posts (tenant, "user");

-- A message that came with someone's run as a file, so that erasing its author finds it.
CREATE TABLE chat_quotes (
    run    INTEGER NOT NULL REFERENCES runs (n) ON DELETE CASCADE,
    file   TEXT NOT NULL,
    tenant TEXT NOT NULL,
    "user" TEXT NOT NULL,  -- its author, or '' if that is not known
    quote  TEXT NOT NULL,  -- a digest of its place in the chat
    PRIMARY KEY (run, file)
);
CREATE INDEX chat_quotes_of_people ON chat_quotes (tenant, "user");
CREATE INDEX chat_quotes_by_place ON chat_quotes (quote);

-- The one process that polls for a channel's events, or holds its socket.
CREATE TABLE chat_listeners (
    tenant  TEXT NOT NULL,
    channel TEXT NOT NULL,
    holder  TEXT NOT NULL,
    until   REAL NOT NULL,
    PRIMARY KEY (tenant, channel)
);

CREATE INDEX threads_of_channels ON threads (name) WHERE substr(name, 1, 8) = 'channel:';
