-- +goose Up
-- The record of each step that can still be undone, in as many parts as it needs. Each part has a claim on one of the
-- application's rows, or a piece of the row images, or both. Only part 0 has a "standing", and says whose the record is.
CREATE TABLE IF NOT EXISTS {undo_records} (
    record      bytea NOT NULL,
    part        bigint NOT NULL,
    saga        bytea NOT NULL,
    claim       bytea NOT NULL,
    depth       bigint NOT NULL,
    by_triggers bytea,
    standing    bigint NOT NULL,
    created     bigint NOT NULL,
    saga_id     bytea NOT NULL,
    step        bytea NOT NULL,
    conflict    bytea,
    images      bytea NOT NULL,
    PRIMARY KEY (record, part)
) WITH (vacuum_truncate = off);
CREATE INDEX IF NOT EXISTS {.undo_by_claim} ON {undo_records} (claim);
CREATE INDEX IF NOT EXISTS {.undo_by_standing} ON {undo_records} (standing, created, record);

-- A plan that is cached while a table has few pages reads all of it, however it has grown since. So it starts with some, and keeps them.
INSERT INTO {undo_records} (record, part, saga, claim, depth, standing, created, saga_id, step, images)
SELECT '', i, '', '', 0, 0, 0, '', '', convert_to(repeat('-', 1000), 'UTF8') FROM generate_series(1, 200) i;
DELETE FROM {undo_records} WHERE record = '';

-- Returns any value as text that does not depend on the session's settings, and that reads back exactly.
CREATE OR REPLACE FUNCTION {undo_text}(anyelement) RETURNS bytea LANGUAGE sql STABLE STRICT
SET search_path = pg_catalog SET DateStyle = 'ISO, YMD' SET IntervalStyle = iso_8601 SET TimeZone = 'UTC'
SET extra_float_digits = 3 SET bytea_output = hex SET lc_monetary = 'C' SET quote_all_identifiers = off
AS 'SELECT convert_to(format(''%s'', $1), ''UTF8'')';
