-- +goose Up
-- Each key that a participant has seen. "request" and "reply" are those of its Do, until that is undone or confirmed.
-- After a refusal, "reply" is the reason. A row with no expiry stays.
CREATE TABLE IF NOT EXISTS {sagahttp_calls} (
    participant bytea NOT NULL,
    id          bytea NOT NULL,
    state       bigint NOT NULL,
    uses        bigint NOT NULL DEFAULT 0,
    expires     bigint,
    request     bytea,
    reply       bytea,
    PRIMARY KEY (participant, id)
) WITH (vacuum_truncate = off, fillfactor = 80);
CREATE INDEX IF NOT EXISTS {.sagahttp_by_expiry} ON {sagahttp_calls} (expires) WHERE expires IS NOT NULL;

-- A plan that is cached while a table has few pages reads all of it, however it has grown since. So it starts with some, and keeps them.
INSERT INTO {sagahttp_calls} (participant, id, state, request)
SELECT '', convert_to(i::text, 'UTF8'), 0, convert_to(repeat('-', 1000), 'UTF8') FROM generate_series(1, 200) i;
DELETE FROM {sagahttp_calls} WHERE participant = '';
