-- +goose Up
-- Each bucket that has been used lately. "bucket" is a hash of its key and its limit.
-- "full_at" is when it will be full again, in nanoseconds. No index has that column, since every event changes it.
CREATE TABLE IF NOT EXISTS {rate_buckets} (
    bucket  BLOB NOT NULL,
    full_at INTEGER NOT NULL,
    PRIMARY KEY (bucket)
) WITHOUT ROWID;
