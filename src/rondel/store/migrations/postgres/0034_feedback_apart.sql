-- A run keeps its user's rating and staff's side by side.
ALTER TABLE feedback DROP CONSTRAINT feedback_pkey, ADD PRIMARY KEY (run, by_user);
