ALTER TABLE memories ADD COLUMN language BIGINT;
ALTER TABLE memories ADD COLUMN multilingual BYTEA;
ALTER TABLE knowledge_vectors ADD COLUMN language BIGINT;
ALTER TABLE knowledge_vectors ADD COLUMN multilingual BYTEA;
