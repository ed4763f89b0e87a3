-- A database as the first migration of sagahttp stored it, with a key in each state. Never edit this file.

SET @dblock_mode = @@sql_mode, @dblock_big = @@sql_big_selects, @dblock_wait = @@lock_wait_timeout,
    sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_big_selects = 1, lock_wait_timeout = 1;

CREATE TABLE IF NOT EXISTS `dblock_sagahttp_migrations` (
    id         BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY,
    version_id BIGINT          NOT NULL,
    is_applied BOOLEAN         NOT NULL,
    tstamp     DATETIME        NULL DEFAULT CURRENT_TIMESTAMP
) ENGINE = InnoDB;
INSERT INTO `dblock_sagahttp_migrations` (version_id, is_applied)
SELECT 0, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_sagahttp_migrations` WHERE version_id = 0);

-- Each key that a participant has seen. "request" and "reply" are those of its Do, until that is undone or confirmed.
-- After a refusal, "reply" is the reason. A row with no expiry stays.
CREATE TABLE IF NOT EXISTS `dblock_sagahttp_calls` (
    participant VARBINARY(512) NOT NULL,
    id          VARBINARY(512) NOT NULL,
    state       BIGINT NOT NULL,
    uses        BIGINT NOT NULL DEFAULT 0,
    expires     BIGINT,
    request     MEDIUMBLOB,
    reply       MEDIUMBLOB,
    PRIMARY KEY (participant, id),
    KEY by_expiry (expires)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

INSERT INTO `dblock_sagahttp_migrations` (version_id, is_applied)
SELECT 1, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_sagahttp_migrations` WHERE version_id = 1);

SET sql_mode = @dblock_mode, sql_big_selects = @dblock_big, lock_wait_timeout = @dblock_wait;

INSERT INTO dblock_sagahttp_calls (participant, id, state, expires, request, reply) VALUES
    (x'72657365727665', x'646f6e65', 1, NULL, x'7b22756e697473223a337d', x'7b226c656674223a377d'),
    (x'72657365727665', x'636f6e6669726d6564', 2, 7000000000000000, NULL, NULL),
    (x'72657365727665', x'756e646f6e65', 3, 7000000000000000, NULL, NULL),
    (x'72657365727665', x'72656675736564', 4, 7000000000000000, NULL, x'6f7574206f662073746f636b');
