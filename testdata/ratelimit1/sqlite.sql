-- A database as the first migration of ratelimit stored it, with an empty bucket and a full one. Never edit this file.

CREATE TABLE IF NOT EXISTS `dblock_ratelimit_migrations` (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    version_id INTEGER NOT NULL,
    is_applied INTEGER NOT NULL,
    tstamp     TIMESTAMP DEFAULT (datetime('now'))
);
INSERT INTO `dblock_ratelimit_migrations` (version_id, is_applied)
SELECT 0, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_ratelimit_migrations` WHERE version_id = 0);

-- Each bucket that has been used lately. "bucket" is a hash of its key and its limit.
-- "full_at" is when it will be full again, in nanoseconds. No index has that column, since every event changes it.
CREATE TABLE IF NOT EXISTS `dblock_rate_buckets` (
    bucket  BLOB NOT NULL,
    full_at INTEGER NOT NULL,
    PRIMARY KEY (bucket)
) WITHOUT ROWID;

INSERT INTO `dblock_ratelimit_migrations` (version_id, is_applied)
SELECT 1, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_ratelimit_migrations` WHERE version_id = 1);

INSERT INTO dblock_rate_buckets (bucket, full_at) VALUES (x'415fd9e22b5212f3d17be2205a4e7cc9', 4000000000000000000), (x'fdb42ba9007dee448a231964c154d775', 1790000000000000000);
