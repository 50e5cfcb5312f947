-- Only the default embedder fills these. A language is 0 for English, 1 for unsure and 2 for another.
-- The multilingual model's vector is made only once a text or a query is not English.
ALTER TABLE memories ADD COLUMN language INTEGER;
ALTER TABLE memories ADD COLUMN multilingual BLOB;
ALTER TABLE knowledge_vectors ADD COLUMN language INTEGER;
ALTER TABLE knowledge_vectors ADD COLUMN multilingual BLOB;
