-- +goose Up
-- Each key that a participant has seen. "request" and "reply" are those of its Do, until that is undone or confirmed.
-- After a refusal, "reply" is the reason. A row with no expiry stays.
CREATE TABLE IF NOT EXISTS {sagahttp_calls} (
    participant VARBINARY(512) NOT NULL,
    id          VARBINARY(512) NOT NULL,
    state       BIGINT NOT NULL,
    uses        BIGINT NOT NULL DEFAULT 0,
    expires     BIGINT,
    request     MEDIUMBLOB,
    reply       MEDIUMBLOB,
    PRIMARY KEY (participant, id),
    KEY by_expiry (expires)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
