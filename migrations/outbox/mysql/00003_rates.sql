-- +goose Up
-- The bucket of each group that has a Rate. "id" is a hash of both, and "full_at" is when it will be full again, in nanoseconds.
CREATE TABLE IF NOT EXISTS {outbox_rates} (
    id      BIGINT NOT NULL,
    full_at BIGINT NOT NULL,
    PRIMARY KEY (id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
