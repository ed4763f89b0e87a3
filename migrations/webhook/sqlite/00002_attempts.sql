-- +goose Up
-- The content type and the trace of each notice that has either, as a URL's query. "seq" is the notice's.
CREATE TABLE IF NOT EXISTS {webhook_headers} (
    seq     INTEGER NOT NULL,
    created INTEGER NOT NULL,
    headers BLOB NOT NULL,
    PRIMARY KEY (seq)
);
CREATE INDEX IF NOT EXISTS {webhook_headers_by_expiry} ON {.webhook_headers} (created);

-- Each recent attempt. "work_key" is its endpoint, and "failure" is empty after a success.
CREATE TABLE IF NOT EXISTS {webhook_attempts} (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    ended    INTEGER NOT NULL,
    took     INTEGER NOT NULL,
    attempt  INTEGER NOT NULL,
    code     INTEGER NOT NULL,
    work_key BLOB NOT NULL,
    id       BLOB NOT NULL,
    failure  BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS {webhook_attempts_by_endpoint} ON {.webhook_attempts} (work_key, seq);
CREATE INDEX IF NOT EXISTS {webhook_attempts_by_expiry} ON {.webhook_attempts} (ended);
