-- +goose Up
-- The branch of each item of a step that has ForEach. "nonce" is that of its saga's start, and "expires" is that saga's expiry.
CREATE TABLE IF NOT EXISTS {saga_items} (
    nonce    bytea NOT NULL,
    step     bigint NOT NULL,
    place    bigint NOT NULL,
    expires  bigint NOT NULL,
    item     bytea NOT NULL,
    progress bytea NOT NULL,
    PRIMARY KEY (nonce, step, place)
) WITH (vacuum_truncate = off, fillfactor = 70);
CREATE INDEX IF NOT EXISTS {.saga_items_by_expiry} ON {saga_items} (expires);

-- A plan that is cached while a table has few pages reads all of it, however it has grown since. So it starts with some, and keeps them.
INSERT INTO {saga_items} (nonce, step, place, expires, item, progress)
SELECT '', 0, i, 0, '', convert_to(repeat('-', 1000), 'UTF8') FROM generate_series(1, 200) i;
DELETE FROM {saga_items} WHERE nonce = '';
