-- Only Temporal fills these, on PostgreSQL. They are here so that both databases take the same statements.
ALTER TABLE runs ADD COLUMN worker TEXT;
ALTER TABLE jobs ADD COLUMN worker TEXT;
