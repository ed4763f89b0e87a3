-- +goose Up
-- A copy of each message that a topic gives out in its first ten minutes, for the groups that subscribe within those.
-- "queue" is the topic's row in the table of groups, and "expires" is the end of the ten minutes.
CREATE TABLE IF NOT EXISTS {outbox_history} (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    queue    INTEGER NOT NULL,
    expires  INTEGER NOT NULL,
    delay    INTEGER NOT NULL,
    size     INTEGER NOT NULL,
    created  INTEGER NOT NULL,
    work_key BLOB NOT NULL,
    id       BLOB NOT NULL,
    headers  BLOB NOT NULL,
    payload  BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS {outbox_history_order} ON {.outbox_history} (expires, queue, seq);

-- Each group that has subscribed within its topic's first ten minutes. While the group is being given
-- the history, "copied" is the last seq that it has got. After that it is NULL.
CREATE TABLE IF NOT EXISTS {outbox_joins} (
    queue   INTEGER NOT NULL,
    id      INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    copied  INTEGER,
    name    BLOB NOT NULL,
    PRIMARY KEY (queue, id)
);

-- Each group that has just been purged, and may therefore be unsubscribed with a backlog.
CREATE TABLE IF NOT EXISTS {outbox_purges} (
    id      INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    PRIMARY KEY (id)
);

-- When a delayed delivery first fell due. It is noted at the first failure, which overwrites the delivery's own "due".
CREATE TABLE IF NOT EXISTS {outbox_delays} (
    seq INTEGER NOT NULL,
    due INTEGER NOT NULL,
    PRIMARY KEY (seq)
);
