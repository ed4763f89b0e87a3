-- +goose Up
-- The record of each step that can still be undone, in as many parts as it needs. Each part has a claim on one of the
-- application's rows, or a piece of the row images, or both. Only part 0 has a "standing", and says whose the record is.
CREATE TABLE IF NOT EXISTS {undo_records} (
    record      VARBINARY(32) NOT NULL,
    part        BIGINT NOT NULL,
    saga        VARBINARY(512) NOT NULL,
    claim       VARBINARY(32) NOT NULL,
    depth       BIGINT NOT NULL,
    by_triggers MEDIUMBLOB,
    standing    BIGINT NOT NULL,
    created     BIGINT NOT NULL,
    saga_id     VARBINARY(512) NOT NULL,
    step        VARBINARY(512) NOT NULL,
    conflict    VARBINARY(1024),
    images      MEDIUMBLOB NOT NULL,
    PRIMARY KEY (record, part),
    KEY by_claim (claim),
    KEY by_standing (standing, created, record)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
