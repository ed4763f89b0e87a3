-- A database as the first migration of sagahttp stored it, with a key in each state. Never edit this file.

CREATE TABLE IF NOT EXISTS `dblock_sagahttp_migrations` (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    version_id INTEGER NOT NULL,
    is_applied INTEGER NOT NULL,
    tstamp     TIMESTAMP DEFAULT (datetime('now'))
);
INSERT INTO `dblock_sagahttp_migrations` (version_id, is_applied)
SELECT 0, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_sagahttp_migrations` WHERE version_id = 0);

-- Each key that a participant has seen. "request" and "reply" are those of its Do, until that is undone or confirmed.
-- After a refusal, "reply" is the reason. A row with no expiry stays.
CREATE TABLE IF NOT EXISTS `dblock_sagahttp_calls` (
    participant BLOB NOT NULL,
    id          BLOB NOT NULL,
    state       INTEGER NOT NULL,
    uses        INTEGER NOT NULL DEFAULT 0,
    expires     INTEGER,
    request     BLOB,
    reply       BLOB,
    PRIMARY KEY (participant, id)
);
CREATE INDEX IF NOT EXISTS `dblock_sagahttp_by_expiry` ON `dblock_sagahttp_calls` (expires) WHERE expires IS NOT NULL;

INSERT INTO `dblock_sagahttp_migrations` (version_id, is_applied)
SELECT 1, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_sagahttp_migrations` WHERE version_id = 1);

INSERT INTO dblock_sagahttp_calls (participant, id, state, expires, request, reply) VALUES
    (x'72657365727665', x'646f6e65', 1, NULL, x'7b22756e697473223a337d', x'7b226c656674223a377d'),
    (x'72657365727665', x'636f6e6669726d6564', 2, 7000000000000000, NULL, NULL),
    (x'72657365727665', x'756e646f6e65', 3, 7000000000000000, NULL, NULL),
    (x'72657365727665', x'72656675736564', 4, 7000000000000000, NULL, x'6f7574206f662073746f636b');
