-- +goose Up
-- The record of each step that can still be undone, in as many parts as it needs. Each part has a claim on one of the
-- application's rows, or a piece of the row images, or both. Only part 0 has a "standing", and says whose the record is.
CREATE TABLE IF NOT EXISTS {undo_records} (
    record      BLOB NOT NULL,
    part        INTEGER NOT NULL,
    saga        BLOB NOT NULL,
    claim       BLOB NOT NULL,
    depth       INTEGER NOT NULL,
    by_triggers BLOB,
    standing    INTEGER NOT NULL,
    created     INTEGER NOT NULL,
    saga_id     BLOB NOT NULL,
    step        BLOB NOT NULL,
    conflict    BLOB,
    images      BLOB NOT NULL,
    PRIMARY KEY (record, part)
);
CREATE INDEX IF NOT EXISTS {undo_by_claim} ON {.undo_records} (claim);
CREATE INDEX IF NOT EXISTS {undo_by_standing} ON {.undo_records} (standing, created, record);
