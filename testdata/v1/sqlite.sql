-- A database as format 1 stored it, with a row of every kind. Never edit this file.

CREATE TABLE IF NOT EXISTS `dblock_migrations` (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    version_id INTEGER NOT NULL,
    is_applied INTEGER NOT NULL,
    tstamp     TIMESTAMP DEFAULT (datetime('now'))
);
INSERT INTO `dblock_migrations` (version_id, is_applied)
SELECT 0, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_migrations` WHERE version_id = 0);

-- Names are bytes, so that no encoding or collation can merge or split them.
-- Times are microseconds since 1970 on the database's clock.

CREATE TABLE IF NOT EXISTS `dblock_locks` (
    space    INTEGER NOT NULL,
    name     BLOB    NOT NULL,
    slot     INTEGER NOT NULL,
    counter  INTEGER NOT NULL DEFAULT 0,
    queued   INTEGER NOT NULL DEFAULT 0,
    state    INTEGER NOT NULL DEFAULT 0,
    fence    INTEGER NOT NULL DEFAULT 0,
    since    INTEGER NOT NULL DEFAULT 0,
    expires  INTEGER NOT NULL DEFAULT 0,
    token    BLOB    NOT NULL DEFAULT x'',
    ttl      INTEGER NOT NULL DEFAULT 0,
    min_hold INTEGER NOT NULL DEFAULT 0,
    no_renew INTEGER NOT NULL DEFAULT 0,
    weight   INTEGER NOT NULL DEFAULT 0,
    capacity INTEGER NOT NULL DEFAULT 0,
    owner    BLOB    NOT NULL DEFAULT x'',
    note     BLOB    NOT NULL DEFAULT x'',
    PRIMARY KEY (space, name, slot)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS `dblock_guards` (
    space INTEGER NOT NULL,
    name  BLOB    NOT NULL,
    fence INTEGER NOT NULL,
    uses  INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (space, name)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS `dblock_records` (
    name    BLOB    NOT NULL PRIMARY KEY,
    version INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    writer  BLOB    NOT NULL,
    value   BLOB    NOT NULL
);

CREATE TABLE IF NOT EXISTS `dblock_runs` (
    space        INTEGER NOT NULL,
    name         BLOB    NOT NULL,
    run          BLOB    NOT NULL,
    state        INTEGER NOT NULL,
    fence        INTEGER NOT NULL,
    attempts     INTEGER NOT NULL,
    failures     INTEGER NOT NULL,
    crashes      INTEGER NOT NULL,
    at_most_once INTEGER NOT NULL,
    scheduled    INTEGER NOT NULL,
    started      INTEGER NOT NULL,
    finished     INTEGER NOT NULL,
    expires      INTEGER NOT NULL,
    owner        BLOB    NOT NULL,
    failure      BLOB    NOT NULL,
    request      BLOB    NOT NULL,
    result       BLOB    NOT NULL,
    PRIMARY KEY (space, name, run)
);
CREATE INDEX IF NOT EXISTS `dblock_runs_by_start` ON `dblock_runs` (space, name, started);
CREATE INDEX IF NOT EXISTS `dblock_runs_by_state` ON `dblock_runs` (space, name, state);

CREATE TABLE IF NOT EXISTS `dblock_jobs` (
    name    BLOB    NOT NULL PRIMARY KEY,
    horizon INTEGER NOT NULL
);

INSERT INTO `dblock_migrations` (version_id, is_applied)
SELECT 1, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_migrations` WHERE version_id = 1);

INSERT INTO dblock_locks (space, name, slot, counter, queued, state, fence, since, expires, token, ttl, min_hold, no_renew, weight, capacity, owner, note) VALUES
    (0, x'68656c64', 0, 1790000000000000, 0, 1, 1790000000000000, 1790000000000000, 7000000000000000, x'746f6b656e', 3600000000, 0, 1, 1, 1, x'68c3b673743a31', x'6e6f7465'),
    (0, x'6c696e676572696e67', 0, 1790000000000000, 0, 0, 1790000000000000, 1790000000000000, 7000000000000000, x'746f6b656e', 3600000000, 5210000000000000, 0, 1, 1, x'68c3b673743a31', x'6e6f7465'),
    (0, x'72656c6561736564', 0, 7000000000000000, 0, 0, 1790000000000000, 1790000000000000, 1790000000000000, x'746f6b656e', 3600000000, 0, 0, 1, 1, x'68c3b673743a31', x'6e6f7465'),
    (0, x'6c696e65', 0, 1790000000000004, 1, 0, 1790000000000000, 1790000000000000, 1790000000000000, x'746f6b656e', 3600000000, 0, 0, 1, 1, x'68c3b673743a31', x'6e6f7465'),
    (0, x'6c696e65', 9, 0, 0, 1, 1790000000000001, 1790000000000000, 7000000000000000, x'746f6b656e', 3600000000, 0, 0, 1, 2147483647, x'68c3b673743a31', x'6e6f7465'),
    (0, x'6c696e65', 8, 0, 0, 1, 1790000000000002, 1790000000000000, 7000000000000000, x'746f6b656e', 3600000000, 0, 0, 2, 5, x'68c3b673743a31', x'6e6f7465'),
    (0, x'6c696e65', 7, 0, 0, 2, 1790000000000003, 1790000000000000, 7000000000000000, x'746f6b656e', 3600000000, 0, 0, 1, 1, x'68c3b673743a31', x'6e6f7465'),
    (0, x'6c696e65', 6, 0, 0, 3, 1790000000000004, 1790000000000000, 7000000000000000, x'746f6b656e', 3600000000, 0, 0, 1, 1, x'68c3b673743a31', x'6e6f7465'),
    (1, x'62757379206b6579', 0, 1790000000000000, 0, 1, 1790000000000000, 1790000000000000, 7000000000000000, x'746f6b656e', 3600000000, 0, 0, 1, 1, x'68c3b673743a31', x'6e6f7465');

INSERT INTO dblock_guards (space, name, fence, uses) VALUES
    (0, x'68656c64', 1790000000000001, 1);

INSERT INTO dblock_records (name, version, expires, writer, value) VALUES
    (x'6b657074', 1790000000000000, 4613476018427387904, x'777269746572', x'00ff'),
    (x'64656c65746564', 7000000000000000, 1790000000000000, x'777269746572', x'');

INSERT INTO dblock_runs (space, name, run, state, fence, attempts, failures, crashes, at_most_once, scheduled, started, finished, expires, owner, failure, request, result) VALUES
    (0, x'6a6f62', x'31', 1, 1790000000000000, 2, 0, 0, 1, 0, 1790000000000001, 0, 7000000000000000, x'68c3b673743a31', x'', x'', x''),
    (0, x'6a6f62', x'323032362d30392d32315431343a31333a32305a', 2, 1790000000000000, 2, 0, 0, 0, 1790000000000000, 1790000000000002, 1790000000000009, 7000000000000000, x'68c3b673743a31', x'', x'', x''),
    (0, x'6a6f62', x'33', 3, 1790000000000000, 2, 1, 0, 0, 0, 1790000000000003, 1790000000000009, 7000000000000000, x'68c3b673743a31', x'626f6f6d', x'', x''),
    (0, x'6a6f62', x'34', 4, 1790000000000000, 2, 0, 0, 0, 0, 1790000000000004, 1790000000000009, 7000000000000000, x'68c3b673743a31', x'', x'', x'726573756c74'),
    (0, x'6a6f62', x'35', 5, 1790000000000000, 2, 1, 0, 0, 0, 1790000000000005, 1790000000000009, 7000000000000000, x'68c3b673743a31', x'626f6f6d', x'', x''),
    (1, x'6b6579', x'', 4, 1790000000000000, 2, 0, 0, 0, 0, 1790000000000004, 1790000000000009, 7000000000000000, x'68c3b673743a31', x'', x'1f58b9145b24d108d7ac38887338b3ea3229833b9c1e418250343f907bfd1047', x'726573706f6e7365');

INSERT INTO dblock_jobs (name, horizon) VALUES
    (x'6a6f62', 1790000000000000);
