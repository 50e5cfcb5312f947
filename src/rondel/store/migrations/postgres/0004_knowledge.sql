CREATE TABLE knowledge (
    tenant   TEXT COLLATE "C" NOT NULL,
    name     TEXT COLLATE "C" NOT NULL,
    version  TEXT COLLATE "C" NOT NULL,
    embedded TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (tenant, name)
);

CREATE TABLE knowledge_files (
    tenant    TEXT COLLATE "C" NOT NULL,
    knowledge TEXT COLLATE "C" NOT NULL,
    source    TEXT COLLATE "C" NOT NULL,
    stamp     TEXT COLLATE "C" NOT NULL,
    hash      TEXT COLLATE "C" NOT NULL,
    passages  BIGINT NOT NULL,
    problem   BYTEA,
    PRIMARY KEY (tenant, knowledge, source)
);

CREATE TABLE knowledge_passages (
    tenant    TEXT COLLATE "C" NOT NULL,
    id        TEXT COLLATE "C" NOT NULL,
    knowledge TEXT COLLATE "C" NOT NULL,
    source    TEXT COLLATE "C" NOT NULL,
    position  BIGINT NOT NULL,
    meaning   TEXT COLLATE "C" NOT NULL,
    terms     BYTEA NOT NULL,
    body      BYTEA NOT NULL,
    PRIMARY KEY (tenant, id)
);

CREATE UNIQUE INDEX knowledge_passages_of_file ON knowledge_passages (tenant, knowledge, source, position);
CREATE INDEX knowledge_passages_by_meaning ON knowledge_passages (tenant, knowledge, meaning);

CREATE TABLE knowledge_vectors (
    tenant    TEXT COLLATE "C" NOT NULL,
    knowledge TEXT COLLATE "C" NOT NULL,
    meaning   TEXT COLLATE "C" NOT NULL,
    model     TEXT COLLATE "C" NOT NULL,
    vector    BYTEA NOT NULL,
    PRIMARY KEY (tenant, knowledge, meaning)
);
