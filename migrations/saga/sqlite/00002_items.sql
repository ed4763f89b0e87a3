-- +goose Up
-- The branch of each item of a step that has ForEach. "nonce" is that of its saga's start, and "expires" is that saga's expiry.
CREATE TABLE IF NOT EXISTS {saga_items} (
    nonce    BLOB NOT NULL,
    step     INTEGER NOT NULL,
    place    INTEGER NOT NULL,
    expires  INTEGER NOT NULL,
    item     BLOB NOT NULL,
    progress BLOB NOT NULL,
    PRIMARY KEY (nonce, step, place)
);
CREATE INDEX IF NOT EXISTS {saga_items_by_expiry} ON {.saga_items} (expires);
