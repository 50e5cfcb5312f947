-- What has no user is kept in several parts, so that calls do not queue for one row. Readers sum them.
ALTER TABLE spend
    ADD COLUMN part BIGINT NOT NULL DEFAULT 0,
    DROP CONSTRAINT spend_pkey,
    ADD PRIMARY KEY (day, tenant, "user", agent, part);
