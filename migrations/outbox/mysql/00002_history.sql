-- +goose Up
-- A copy of each message that a topic gives out in its first ten minutes, for the groups that subscribe within those.
-- "queue" is the topic's row in the table of groups, and "expires" is the end of the ten minutes.
CREATE TABLE IF NOT EXISTS {outbox_history} (
    seq      BIGINT NOT NULL AUTO_INCREMENT,
    queue    BIGINT NOT NULL,
    expires  BIGINT NOT NULL,
    delay    BIGINT NOT NULL,
    size     BIGINT NOT NULL,
    created  BIGINT NOT NULL,
    work_key VARBINARY(512) NOT NULL,
    id       VARBINARY(512) NOT NULL,
    headers  MEDIUMBLOB NOT NULL,
    payload  MEDIUMBLOB NOT NULL,
    PRIMARY KEY (seq),
    KEY by_expiry (expires, queue, seq)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Each group that has subscribed within its topic's first ten minutes. While the group is being given
-- the history, "copied" is the last seq that it has got. After that it is NULL.
CREATE TABLE IF NOT EXISTS {outbox_joins} (
    queue   BIGINT NOT NULL,
    id      BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    copied  BIGINT,
    name    VARBINARY(512) NOT NULL,
    PRIMARY KEY (queue, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Each group that has just been purged, and may therefore be unsubscribed with a backlog.
CREATE TABLE IF NOT EXISTS {outbox_purges} (
    id      BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    PRIMARY KEY (id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- When a delayed delivery first fell due. It is noted at the first failure, which overwrites the delivery's own "due".
CREATE TABLE IF NOT EXISTS {outbox_delays} (
    seq BIGINT NOT NULL,
    due BIGINT NOT NULL,
    PRIMARY KEY (seq)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
