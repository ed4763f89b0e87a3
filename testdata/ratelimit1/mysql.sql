-- A database as the first migration of ratelimit stored it, with an empty bucket and a full one. Never edit this file.

SET @dblock_mode = @@sql_mode, @dblock_big = @@sql_big_selects, @dblock_wait = @@lock_wait_timeout,
    sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_big_selects = 1, lock_wait_timeout = 1;

CREATE TABLE IF NOT EXISTS `dblock_ratelimit_migrations` (
    id         BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY,
    version_id BIGINT          NOT NULL,
    is_applied BOOLEAN         NOT NULL,
    tstamp     DATETIME        NULL DEFAULT CURRENT_TIMESTAMP
) ENGINE = InnoDB;
INSERT INTO `dblock_ratelimit_migrations` (version_id, is_applied)
SELECT 0, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_ratelimit_migrations` WHERE version_id = 0);

-- Each bucket that has been used lately. "bucket" is a hash of its key and its limit.
-- "full_at" is when it will be full again, in nanoseconds. No index has that column, since every event changes it.
CREATE TABLE IF NOT EXISTS `dblock_rate_buckets` (
    bucket  VARBINARY(16) NOT NULL,
    full_at BIGINT NOT NULL,
    PRIMARY KEY (bucket)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

INSERT INTO `dblock_ratelimit_migrations` (version_id, is_applied)
SELECT 1, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM `dblock_ratelimit_migrations` WHERE version_id = 1);

SET sql_mode = @dblock_mode, sql_big_selects = @dblock_big, lock_wait_timeout = @dblock_wait;

INSERT INTO dblock_rate_buckets (bucket, full_at) VALUES (x'415fd9e22b5212f3d17be2205a4e7cc9', 4000000000000000000), (x'fdb42ba9007dee448a231964c154d775', 1790000000000000000);
