-- The tenant is '' for knowledge that all tenants share.

CREATE TABLE knowledge (
    tenant   TEXT NOT NULL,
    name     TEXT NOT NULL,
    version  TEXT NOT NULL,  -- new whenever a cached index would be out of date
    embedded TEXT NOT NULL,  -- the model that has embedded every passage, or ''
    PRIMARY KEY (tenant, name)
);

CREATE TABLE knowledge_files (
    tenant    TEXT NOT NULL,
    knowledge TEXT NOT NULL,
    source    TEXT NOT NULL,
    stamp     TEXT NOT NULL,     -- size and times: while they hold, the file is not opened
    hash      TEXT NOT NULL,     -- of its bytes: while it holds, the file is not parsed
    passages  INTEGER NOT NULL,
    problem   BLOB,              -- JSON: why it could not be read
    PRIMARY KEY (tenant, knowledge, source)
);

CREATE TABLE knowledge_passages (
    tenant    TEXT NOT NULL,
    id        TEXT NOT NULL,
    knowledge TEXT NOT NULL,
    source    TEXT NOT NULL,
    position  INTEGER NOT NULL,
    meaning   TEXT NOT NULL,  -- the hash of what is embedded
    terms     BLOB NOT NULL,
    body      BLOB NOT NULL,  -- JSON: text, place, and what is embedded where that differs from the text
    PRIMARY KEY (tenant, id)
);

CREATE UNIQUE INDEX knowledge_passages_of_file ON knowledge_passages (tenant, knowledge, source, position);
CREATE INDEX knowledge_passages_by_meaning ON knowledge_passages (tenant, knowledge, meaning);

-- Apart from the passages, so that an edit or a rename embeds only text that is new.
CREATE TABLE knowledge_vectors (
    tenant    TEXT NOT NULL,
    knowledge TEXT NOT NULL,
    meaning   TEXT NOT NULL,
    model     TEXT NOT NULL,
    vector    BLOB NOT NULL,  -- little-endian float32
    PRIMARY KEY (tenant, knowledge, meaning)
);
