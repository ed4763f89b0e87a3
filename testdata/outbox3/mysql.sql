-- A database as the third migration of outbox stored it, with a group that is paused and has a rate. Never edit this file.

SET @dblock_mode = @@sql_mode, @dblock_big = @@sql_big_selects, @dblock_wait = @@lock_wait_timeout,
    sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_big_selects = 1, lock_wait_timeout = 1;

CREATE TABLE IF NOT EXISTS `dblock_outbox_migrations` (
    id         BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY,
    version_id BIGINT          NOT NULL,
    is_applied BOOLEAN         NOT NULL,
    tstamp     DATETIME        NULL DEFAULT CURRENT_TIMESTAMP
) ENGINE = InnoDB;
INSERT INTO `dblock_outbox_migrations` (version_id, is_applied)
SELECT 0, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_outbox_migrations` WHERE version_id = 0);

-- Messages that have yet to be given to their topic's groups. "queue" is the topic's row in the table of groups.
CREATE TABLE IF NOT EXISTS `dblock_outbox` (
    seq      BIGINT NOT NULL AUTO_INCREMENT,
    queue    BIGINT NOT NULL,
    delay    BIGINT NOT NULL,
    size     BIGINT NOT NULL,
    created  BIGINT NOT NULL,
    topic    VARBINARY(512) NOT NULL,
    work_key VARBINARY(512) NOT NULL,
    id       VARBINARY(512) NOT NULL,
    headers  MEDIUMBLOB NOT NULL,
    payload  MEDIUMBLOB NOT NULL,
    PRIMARY KEY (seq),
    KEY by_topic (queue, seq)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Each subscription, and with no name each topic that has any. Whoever changes its messages updates the row first.
CREATE TABLE IF NOT EXISTS `dblock_outbox_groups` (
    id    BIGINT NOT NULL,
    turns BIGINT NOT NULL DEFAULT 0,
    topic VARBINARY(512) NOT NULL,
    name  VARBINARY(512) NOT NULL,
    PRIMARY KEY (id),
    KEY by_topic (topic)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Each message, for each group, until it is done.
CREATE TABLE IF NOT EXISTS `dblock_outbox_deliveries` (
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
    work_key  VARBINARY(1024) NOT NULL DEFAULT x'',
    failure   VARBINARY(1024) NOT NULL DEFAULT x'',
    id        VARBINARY(512) NOT NULL,
    headers   MEDIUMBLOB NOT NULL,
    payload   MEDIUMBLOB NOT NULL,
    PRIMARY KEY (seq),
    KEY by_due (queue, state, due, seq),
    KEY by_key (queue, work_key, seq)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

INSERT INTO `dblock_outbox_migrations` (version_id, is_applied)
SELECT 1, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_outbox_migrations` WHERE version_id = 1);

-- A copy of each message that a topic gives out in its first ten minutes, for the groups that subscribe within those.
-- "queue" is the topic's row in the table of groups, and "expires" is the end of the ten minutes.
CREATE TABLE IF NOT EXISTS `dblock_outbox_history` (
    seq      BIGINT NOT NULL AUTO_INCREMENT,
    queue    BIGINT NOT NULL,
    expires  BIGINT NOT NULL,
    delay    BIGINT NOT NULL,
    size     BIGINT NOT NULL,
    created  BIGINT NOT NULL,
    work_key VARBINARY(512) NOT NULL,
    id       VARBINARY(512) NOT NULL,
    headers  MEDIUMBLOB NOT NULL,
    payload  MEDIUMBLOB NOT NULL,
    PRIMARY KEY (seq),
    KEY by_expiry (expires, queue, seq)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Each group that has subscribed within its topic's first ten minutes. While the group is being given
-- the history, "copied" is the last seq that it has got. After that it is NULL.
CREATE TABLE IF NOT EXISTS `dblock_outbox_joins` (
    queue   BIGINT NOT NULL,
    id      BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    copied  BIGINT,
    name    VARBINARY(512) NOT NULL,
    PRIMARY KEY (queue, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Each group that has just been purged, and may therefore be unsubscribed with a backlog.
CREATE TABLE IF NOT EXISTS `dblock_outbox_purges` (
    id      BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    PRIMARY KEY (id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- When a delayed delivery first fell due. It is noted at the first failure, which overwrites the delivery's own "due".
CREATE TABLE IF NOT EXISTS `dblock_outbox_delays` (
    seq BIGINT NOT NULL,
    due BIGINT NOT NULL,
    PRIMARY KEY (seq)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

INSERT INTO `dblock_outbox_migrations` (version_id, is_applied)
SELECT 2, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_outbox_migrations` WHERE version_id = 2);

-- The bucket of each group that has a Rate. "id" is a hash of both, and "full_at" is when it will be full again, in nanoseconds.
CREATE TABLE IF NOT EXISTS `dblock_outbox_rates` (
    id      BIGINT NOT NULL,
    full_at BIGINT NOT NULL,
    PRIMARY KEY (id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

INSERT INTO `dblock_outbox_migrations` (version_id, is_applied)
SELECT 3, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_outbox_migrations` WHERE version_id = 3);

SET sql_mode = @dblock_mode, sql_big_selects = @dblock_big, lock_wait_timeout = @dblock_wait;

INSERT INTO dblock_outbox_groups (id, turns, topic, name) VALUES (1998196044962835493, 3, x'74', x''), (1956412474540153145, -4611686018427387900, x'74', x'67');

INSERT INTO dblock_outbox_rates (id, full_at) VALUES (857502611205166620, 3000000000000000000);

INSERT INTO dblock_outbox_deliveries (queue, due, size, created, id, headers, payload) VALUES (1956412474540153145, 1790000000000000, 0, 1790000000000000, x'77616974696e67', x'', x'');
