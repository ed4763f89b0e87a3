-- +goose Up
-- The bucket of each group that has a Rate. "id" is a hash of both, and "full_at" is when it will be full again, in nanoseconds.
CREATE TABLE IF NOT EXISTS {outbox_rates} (
    id      INTEGER NOT NULL,
    full_at INTEGER NOT NULL,
    PRIMARY KEY (id)
);
