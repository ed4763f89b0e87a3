-- +goose NO TRANSACTION
-- +goose Up
-- Names are bytes, so that no encoding or collation can merge or split them.
-- Times are microseconds since 1970 on the database's clock.

CREATE TABLE IF NOT EXISTS {locks} (
    space    BIGINT          NOT NULL,
    name     VARBINARY(512)  NOT NULL,
    slot     BIGINT          NOT NULL,
    counter  BIGINT          NOT NULL DEFAULT 0,
    queued   BIGINT          NOT NULL DEFAULT 0,
    state    BIGINT          NOT NULL DEFAULT 0,
    fence    BIGINT          NOT NULL DEFAULT 0,
    since    BIGINT          NOT NULL DEFAULT 0,
    expires  BIGINT          NOT NULL DEFAULT 0,
    token    VARBINARY(64)   NOT NULL DEFAULT '',
    ttl      BIGINT          NOT NULL DEFAULT 0,
    min_hold BIGINT          NOT NULL DEFAULT 0,
    no_renew BIGINT          NOT NULL DEFAULT 0,
    weight   BIGINT          NOT NULL DEFAULT 0,
    capacity BIGINT          NOT NULL DEFAULT 0,
    owner    VARBINARY(255)  NOT NULL DEFAULT '',
    note     VARBINARY(1024) NOT NULL DEFAULT '',
    PRIMARY KEY (space, name, slot)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS {guards} (
    space BIGINT          NOT NULL,
    name  VARBINARY(512)  NOT NULL,
    fence BIGINT          NOT NULL,
    uses  BIGINT          NOT NULL DEFAULT 0,
    PRIMARY KEY (space, name)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS {records} (
    name    VARBINARY(512)  NOT NULL PRIMARY KEY,
    version BIGINT          NOT NULL,
    expires BIGINT          NOT NULL,
    writer  VARBINARY(64)   NOT NULL,
    value   MEDIUMBLOB      NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS {runs} (
    space        BIGINT          NOT NULL,
    name         VARBINARY(512)  NOT NULL,
    run          VARBINARY(512)  NOT NULL,
    state        BIGINT          NOT NULL,
    fence        BIGINT          NOT NULL,
    attempts     BIGINT          NOT NULL,
    failures     BIGINT          NOT NULL,
    crashes      BIGINT          NOT NULL,
    at_most_once BIGINT          NOT NULL,
    scheduled    BIGINT          NOT NULL,
    started      BIGINT          NOT NULL,
    finished     BIGINT          NOT NULL,
    expires      BIGINT          NOT NULL,
    owner        VARBINARY(255)  NOT NULL,
    failure      VARBINARY(1024) NOT NULL,
    request      VARBINARY(64)   NOT NULL,
    result       MEDIUMBLOB      NOT NULL,
    PRIMARY KEY (space, name, run),
    KEY by_start (space, name, started),
    KEY by_state (space, name, state)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS {jobs} (
    name    VARBINARY(512)  NOT NULL PRIMARY KEY,
    horizon BIGINT          NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
