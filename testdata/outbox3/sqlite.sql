-- A database as the third migration of outbox stored it, with a group that is paused and has a rate. Never edit this file.

CREATE TABLE IF NOT EXISTS `dblock_outbox_migrations` (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    version_id INTEGER NOT NULL,
    is_applied INTEGER NOT NULL,
    tstamp     TIMESTAMP DEFAULT (datetime('now'))
);
INSERT INTO `dblock_outbox_migrations` (version_id, is_applied)
SELECT 0, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_outbox_migrations` WHERE version_id = 0);

-- Messages that have yet to be given to their topic's groups. "queue" is the topic's row in the table of groups.
CREATE TABLE IF NOT EXISTS `dblock_outbox` (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    queue    INTEGER NOT NULL,
    delay    INTEGER NOT NULL,
    size     INTEGER NOT NULL,
    created  INTEGER NOT NULL,
    topic    BLOB NOT NULL,
    work_key BLOB NOT NULL,
    id       BLOB NOT NULL,
    headers  BLOB NOT NULL,
    payload  BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS `dblock_outbox_by_topic` ON `dblock_outbox` (queue, seq);

-- Each subscription, and with no name each topic that has any. Whoever changes its messages updates the row first.
CREATE TABLE IF NOT EXISTS `dblock_outbox_groups` (
    id    INTEGER NOT NULL,
    turns INTEGER NOT NULL DEFAULT 0,
    topic BLOB NOT NULL,
    name  BLOB NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX IF NOT EXISTS `dblock_outbox_groups_by_topic` ON `dblock_outbox_groups` (topic);

-- Each message, for each group, until it is done.
CREATE TABLE IF NOT EXISTS `dblock_outbox_deliveries` (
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
    work_key  BLOB NOT NULL DEFAULT x'',
    failure   BLOB NOT NULL DEFAULT x'',
    id        BLOB NOT NULL,
    headers   BLOB NOT NULL,
    payload   BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS `dblock_outbox_by_due` ON `dblock_outbox_deliveries` (queue, state, due, seq);
CREATE INDEX IF NOT EXISTS `dblock_outbox_by_key` ON `dblock_outbox_deliveries` (queue, work_key, seq) WHERE length(work_key) > 0;

INSERT INTO `dblock_outbox_migrations` (version_id, is_applied)
SELECT 1, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_outbox_migrations` WHERE version_id = 1);

-- A copy of each message that a topic gives out in its first ten minutes, for the groups that subscribe within those.
-- "queue" is the topic's row in the table of groups, and "expires" is the end of the ten minutes.
CREATE TABLE IF NOT EXISTS `dblock_outbox_history` (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    queue    INTEGER NOT NULL,
    expires  INTEGER NOT NULL,
    delay    INTEGER NOT NULL,
    size     INTEGER NOT NULL,
    created  INTEGER NOT NULL,
    work_key BLOB NOT NULL,
    id       BLOB NOT NULL,
    headers  BLOB NOT NULL,
    payload  BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS `dblock_outbox_history_order` ON `dblock_outbox_history` (expires, queue, seq);

-- Each group that has subscribed within its topic's first ten minutes. While the group is being given
-- the history, "copied" is the last seq that it has got. After that it is NULL.
CREATE TABLE IF NOT EXISTS `dblock_outbox_joins` (
    queue   INTEGER NOT NULL,
    id      INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    copied  INTEGER,
    name    BLOB NOT NULL,
    PRIMARY KEY (queue, id)
);

-- Each group that has just been purged, and may therefore be unsubscribed with a backlog.
CREATE TABLE IF NOT EXISTS `dblock_outbox_purges` (
    id      INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    PRIMARY KEY (id)
);

-- When a delayed delivery first fell due. It is noted at the first failure, which overwrites the delivery's own "due".
CREATE TABLE IF NOT EXISTS `dblock_outbox_delays` (
    seq INTEGER NOT NULL,
    due INTEGER NOT NULL,
    PRIMARY KEY (seq)
);

INSERT INTO `dblock_outbox_migrations` (version_id, is_applied)
SELECT 2, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_outbox_migrations` WHERE version_id = 2);

-- The bucket of each group that has a Rate. "id" is a hash of both, and "full_at" is when it will be full again, in nanoseconds.
CREATE TABLE IF NOT EXISTS `dblock_outbox_rates` (
    id      INTEGER NOT NULL,
    full_at INTEGER NOT NULL,
    PRIMARY KEY (id)
);

INSERT INTO `dblock_outbox_migrations` (version_id, is_applied)
SELECT 3, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_outbox_migrations` WHERE version_id = 3);

INSERT INTO dblock_outbox_groups (id, turns, topic, name) VALUES (1998196044962835493, 3, x'74', x''), (1956412474540153145, -4611686018427387900, x'74', x'67');

INSERT INTO dblock_outbox_rates (id, full_at) VALUES (857502611205166620, 3000000000000000000);

INSERT INTO dblock_outbox_deliveries (queue, due, size, created, id, headers, payload) VALUES (1956412474540153145, 1790000000000000, 0, 1790000000000000, x'77616974696e67', x'', x'');
