-- PostgreSQL has no REPLACE to guard against.
DROP TRIGGER IF EXISTS audit_no_replace ON audit;
