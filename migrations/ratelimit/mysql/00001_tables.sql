-- +goose Up
-- Each bucket that has been used lately. "bucket" is a hash of its key and its limit.
-- "full_at" is when it will be full again, in nanoseconds. No index has that column, since every event changes it.
CREATE TABLE IF NOT EXISTS {rate_buckets} (
    bucket  VARBINARY(16) NOT NULL,
    full_at BIGINT NOT NULL,
    PRIMARY KEY (bucket)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
