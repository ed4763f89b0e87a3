-- A database as the second migration of webhook stored it, with a content type, a trace and an attempt. Never edit this file.

SET @dblock_mode = @@sql_mode, @dblock_big = @@sql_big_selects, @dblock_wait = @@lock_wait_timeout,
    sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_big_selects = 1, lock_wait_timeout = 1;

CREATE TABLE IF NOT EXISTS `dblock_webhook_migrations` (
    id         BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY,
    version_id BIGINT          NOT NULL,
    is_applied BOOLEAN         NOT NULL,
    tstamp     DATETIME        NULL DEFAULT CURRENT_TIMESTAMP
) ENGINE = InnoDB;
INSERT INTO `dblock_webhook_migrations` (version_id, is_applied)
SELECT 0, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_webhook_migrations` WHERE version_id = 0);

-- Each notice. "work_key" is its endpoint. One that has been delivered stays, with no payload, until it expires.
--
-- An insert that met a duplicate in any key but the primary one would lock the end of the table.
CREATE TABLE IF NOT EXISTS `dblock_webhooks` (
    seq       BIGINT NOT NULL AUTO_INCREMENT,
    queue     BIGINT NOT NULL,
    state     BIGINT NOT NULL DEFAULT 0,
    due       BIGINT NOT NULL,
    holder    BIGINT NOT NULL DEFAULT 0,
    claims    BIGINT NOT NULL DEFAULT 0,
    attempts  BIGINT NOT NULL DEFAULT 0,
    crashes   BIGINT NOT NULL DEFAULT 0,
    solo      BIGINT NOT NULL DEFAULT 0,
    completed BIGINT NOT NULL DEFAULT 0,
    size      BIGINT NOT NULL,
    created   BIGINT NOT NULL,
    work_key  VARBINARY(512) NOT NULL,
    failure   VARBINARY(1024) NOT NULL DEFAULT x'',
    code      BIGINT NOT NULL DEFAULT 0,
    expires   BIGINT,
    id        VARBINARY(512) NOT NULL,
    payload   MEDIUMBLOB NOT NULL,
    PRIMARY KEY (work_key, id),
    KEY by_seq (seq),
    KEY by_due (queue, state, due, seq),
    KEY by_key (queue, work_key, state, seq),
    KEY by_expiry (expires)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- One row, which whoever takes or settles notices updates first.
CREATE TABLE IF NOT EXISTS `dblock_webhook_queues` (
    id    BIGINT NOT NULL,
    turns BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
INSERT IGNORE INTO `dblock_webhook_queues` (id) VALUES (0);

INSERT INTO `dblock_webhook_migrations` (version_id, is_applied)
SELECT 1, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_webhook_migrations` WHERE version_id = 1);

-- The content type and the trace of each notice that has either, as a URL's query. "seq" is the notice's.
CREATE TABLE IF NOT EXISTS `dblock_webhook_headers` (
    seq     BIGINT NOT NULL,
    created BIGINT NOT NULL,
    headers BLOB NOT NULL,
    PRIMARY KEY (seq),
    KEY by_expiry (created)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Each recent attempt. "work_key" is its endpoint, and "failure" is empty after a success.
CREATE TABLE IF NOT EXISTS `dblock_webhook_attempts` (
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

INSERT INTO `dblock_webhook_migrations` (version_id, is_applied)
SELECT 2, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_webhook_migrations` WHERE version_id = 2);

SET sql_mode = @dblock_mode, sql_big_selects = @dblock_big, lock_wait_timeout = @dblock_wait;

INSERT INTO dblock_webhooks (queue, due, attempts, size, created, work_key, failure, code, id, payload) VALUES (0, 1790000000000000, 1, 4, 1790000000000000, x'65', x'626f6f6d', 500, x'31', x'3c612f3e');

INSERT INTO dblock_webhook_headers (seq, created, headers) SELECT seq, created, x'636f6e74656e742d747970653d6170706c69636174696f6e253246786d6c267472616365706172656e743d30302d31313131313131313131313131313131313131313131313131313131313131312d323232323232323232323232323232322d3031' FROM dblock_webhooks;

INSERT INTO dblock_webhook_attempts (ended, took, attempt, code, work_key, id, failure) VALUES (1790000000000000, 1000000, 1, 500, x'65', x'31', x'626f6f6d');
