-- A database as the second migration of webhook stored it, with a content type, a trace and an attempt. Never edit this file.

CREATE TABLE IF NOT EXISTS `dblock_webhook_migrations` (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    version_id INTEGER NOT NULL,
    is_applied INTEGER NOT NULL,
    tstamp     TIMESTAMP DEFAULT (datetime('now'))
);
INSERT INTO `dblock_webhook_migrations` (version_id, is_applied)
SELECT 0, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_webhook_migrations` WHERE version_id = 0);

-- Each notice. "work_key" is its endpoint. One that has been delivered stays, with no payload, until it expires.
CREATE TABLE IF NOT EXISTS `dblock_webhooks` (
    seq       INTEGER PRIMARY KEY AUTOINCREMENT,
    queue     INTEGER NOT NULL,
    state     INTEGER NOT NULL DEFAULT 0,
    due       INTEGER NOT NULL,
    holder    INTEGER NOT NULL DEFAULT 0,
    claims    INTEGER NOT NULL DEFAULT 0,
    attempts  INTEGER NOT NULL DEFAULT 0,
    crashes   INTEGER NOT NULL DEFAULT 0,
    solo      INTEGER NOT NULL DEFAULT 0,
    completed INTEGER NOT NULL DEFAULT 0,
    size      INTEGER NOT NULL,
    created   INTEGER NOT NULL,
    work_key  BLOB NOT NULL,
    failure   BLOB NOT NULL DEFAULT x'',
    code      INTEGER NOT NULL DEFAULT 0,
    expires   INTEGER,
    id        BLOB NOT NULL,
    payload   BLOB NOT NULL
);
CREATE UNIQUE INDEX IF NOT EXISTS `dblock_webhooks_by_id` ON `dblock_webhooks` (id, work_key);
CREATE INDEX IF NOT EXISTS `dblock_webhooks_by_due` ON `dblock_webhooks` (queue, state, due, seq);
CREATE INDEX IF NOT EXISTS `dblock_webhooks_by_key` ON `dblock_webhooks` (queue, work_key, state, seq) WHERE length(work_key) > 0;
CREATE INDEX IF NOT EXISTS `dblock_webhooks_by_expiry` ON `dblock_webhooks` (expires) WHERE expires IS NOT NULL;

-- One row, which whoever takes or settles notices updates first.
CREATE TABLE IF NOT EXISTS `dblock_webhook_queues` (
    id    INTEGER NOT NULL,
    turns INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (id)
);
INSERT INTO `dblock_webhook_queues` (id) VALUES (0) ON CONFLICT DO NOTHING;

INSERT INTO `dblock_webhook_migrations` (version_id, is_applied)
SELECT 1, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_webhook_migrations` WHERE version_id = 1);

-- The content type and the trace of each notice that has either, as a URL's query. "seq" is the notice's.
CREATE TABLE IF NOT EXISTS `dblock_webhook_headers` (
    seq     INTEGER NOT NULL,
    created INTEGER NOT NULL,
    headers BLOB NOT NULL,
    PRIMARY KEY (seq)
);
CREATE INDEX IF NOT EXISTS `dblock_webhook_headers_by_expiry` ON `dblock_webhook_headers` (created);

-- Each recent attempt. "work_key" is its endpoint, and "failure" is empty after a success.
CREATE TABLE IF NOT EXISTS `dblock_webhook_attempts` (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    ended    INTEGER NOT NULL,
    took     INTEGER NOT NULL,
    attempt  INTEGER NOT NULL,
    code     INTEGER NOT NULL,
    work_key BLOB NOT NULL,
    id       BLOB NOT NULL,
    failure  BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS `dblock_webhook_attempts_by_endpoint` ON `dblock_webhook_attempts` (work_key, seq);
CREATE INDEX IF NOT EXISTS `dblock_webhook_attempts_by_expiry` ON `dblock_webhook_attempts` (ended);

INSERT INTO `dblock_webhook_migrations` (version_id, is_applied)
SELECT 2, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_webhook_migrations` WHERE version_id = 2);

INSERT INTO dblock_webhooks (queue, due, attempts, size, created, work_key, failure, code, id, payload) VALUES (0, 1790000000000000, 1, 4, 1790000000000000, x'65', x'626f6f6d', 500, x'31', x'3c612f3e');

INSERT INTO dblock_webhook_headers (seq, created, headers) SELECT seq, created, x'636f6e74656e742d747970653d6170706c69636174696f6e253246786d6c267472616365706172656e743d30302d31313131313131313131313131313131313131313131313131313131313131312d323232323232323232323232323232322d3031' FROM dblock_webhooks;

INSERT INTO dblock_webhook_attempts (ended, took, attempt, code, work_key, id, failure) VALUES (1790000000000000, 1000000, 1, 500, x'65', x'31', x'626f6f6d');
