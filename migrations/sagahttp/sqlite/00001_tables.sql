-- +goose Up
-- Each key that a participant has seen. "request" and "reply" are those of its Do, until that is undone or confirmed.
-- After a refusal, "reply" is the reason. A row with no expiry stays.
CREATE TABLE IF NOT EXISTS {sagahttp_calls} (
    participant BLOB NOT NULL,
    id          BLOB NOT NULL,
    state       INTEGER NOT NULL,
    uses        INTEGER NOT NULL DEFAULT 0,
    expires     INTEGER,
    request     BLOB,
    reply       BLOB,
    PRIMARY KEY (participant, id)
);
CREATE INDEX IF NOT EXISTS {sagahttp_by_expiry} ON {.sagahttp_calls} (expires) WHERE expires IS NOT NULL;
