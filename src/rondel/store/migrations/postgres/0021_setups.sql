-- The settings that a run was accepted under, or '' if whoever stored it knew none.
ALTER TABLE runs ADD COLUMN stamp TEXT COLLATE "C" NOT NULL DEFAULT '';
-- Why a worker left it queued, until one takes it.
ALTER TABLE runs ADD COLUMN left_because TEXT COLLATE "C";

-- The tenants that each setup has accepted runs for. Its row with no tenant says when it was last opened.
-- The rows of the id 'declared' name the tenants that some runtime has had settings for.
CREATE TABLE setups (
    id     TEXT COLLATE "C" NOT NULL,
    tenant TEXT COLLATE "C" NOT NULL,
    at     DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (id, tenant)
);

CREATE INDEX setups_of_tenant ON setups (tenant);
