-- +goose Up
-- Each bucket that has been used lately. "bucket" is a hash of its key and its limit.
-- "full_at" is when it will be full again, in nanoseconds. No index has that column, since every event changes it.
CREATE TABLE IF NOT EXISTS {rate_buckets} (
    bucket  bytea NOT NULL,
    full_at bigint NOT NULL,
    PRIMARY KEY (bucket)
) WITH (vacuum_truncate = off, fillfactor = 70);

-- A plan that is cached while a table has few pages reads all of it, however it has grown since. So it starts with some, and keeps them.
INSERT INTO {rate_buckets} (bucket, full_at) SELECT convert_to(lpad(i::text, 1000, '-'), 'UTF8'), -1 FROM generate_series(1, 200) i;
DELETE FROM {rate_buckets} WHERE full_at = -1;
