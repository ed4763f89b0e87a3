-- +goose Up
-- The branch of each item of a step that has ForEach. "nonce" is that of its saga's start, and "expires" is that saga's expiry.
CREATE TABLE IF NOT EXISTS {saga_items} (
    nonce    VARBINARY(32) NOT NULL,
    step     BIGINT NOT NULL,
    place    BIGINT NOT NULL,
    expires  BIGINT NOT NULL,
    item     VARBINARY(512) NOT NULL,
    progress MEDIUMBLOB NOT NULL,
    PRIMARY KEY (nonce, step, place),
    KEY by_expiry (expires)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
