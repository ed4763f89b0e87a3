-- +goose Up
-- The content type and the trace of each notice that has either, as a URL's query. "seq" is the notice's.
CREATE TABLE IF NOT EXISTS {webhook_headers} (
    seq     BIGINT NOT NULL,
    created BIGINT NOT NULL,
    headers BLOB NOT NULL,
    PRIMARY KEY (seq),
    KEY by_expiry (created)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Each recent attempt. "work_key" is its endpoint, and "failure" is empty after a success.
CREATE TABLE IF NOT EXISTS {webhook_attempts} (
    seq      BIGINT NOT NULL AUTO_INCREMENT,
    ended    BIGINT NOT NULL,
    took     BIGINT NOT NULL,
    attempt  BIGINT NOT NULL,
    code     BIGINT NOT NULL,
    work_key VARBINARY(512) NOT NULL,
    id       VARBINARY(512) NOT NULL,
    failure  VARBINARY(1024) NOT NULL,
    PRIMARY KEY (seq),
    KEY by_endpoint (work_key, seq),
    KEY by_expiry (ended)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
