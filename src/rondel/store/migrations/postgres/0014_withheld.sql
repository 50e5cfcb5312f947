CREATE TABLE withheld (
    tenant    TEXT COLLATE "C" NOT NULL,
    "user"    TEXT COLLATE "C" NOT NULL,
    run_id    TEXT COLLATE "C" NOT NULL,
    extent    BIGINT NOT NULL,
    learnable TEXT COLLATE "C" NOT NULL,
    at        DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (tenant, "user", run_id)
);

ALTER TABLE people ADD COLUMN unmarked_until DOUBLE PRECISION NOT NULL DEFAULT 0;
UPDATE people SET unmarked_until = forgot_at;

CREATE INDEX withheld_of_run ON withheld (run_id);
