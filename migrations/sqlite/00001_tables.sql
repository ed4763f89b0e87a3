-- +goose Up
-- Names are bytes, so that no encoding or collation can merge or split them.
-- Times are microseconds since 1970 on the database's clock.

CREATE TABLE IF NOT EXISTS {locks} (
    space    INTEGER NOT NULL,
    name     BLOB    NOT NULL,
    slot     INTEGER NOT NULL,
    counter  INTEGER NOT NULL DEFAULT 0,
    queued   INTEGER NOT NULL DEFAULT 0,
    state    INTEGER NOT NULL DEFAULT 0,
    fence    INTEGER NOT NULL DEFAULT 0,
    since    INTEGER NOT NULL DEFAULT 0,
    expires  INTEGER NOT NULL DEFAULT 0,
    token    BLOB    NOT NULL DEFAULT x'',
    ttl      INTEGER NOT NULL DEFAULT 0,
    min_hold INTEGER NOT NULL DEFAULT 0,
    no_renew INTEGER NOT NULL DEFAULT 0,
    weight   INTEGER NOT NULL DEFAULT 0,
    capacity INTEGER NOT NULL DEFAULT 0,
    owner    BLOB    NOT NULL DEFAULT x'',
    note     BLOB    NOT NULL DEFAULT x'',
    PRIMARY KEY (space, name, slot)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS {guards} (
    space INTEGER NOT NULL,
    name  BLOB    NOT NULL,
    fence INTEGER NOT NULL,
    uses  INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (space, name)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS {records} (
    name    BLOB    NOT NULL PRIMARY KEY,
    version INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    writer  BLOB    NOT NULL,
    value   BLOB    NOT NULL
);

CREATE TABLE IF NOT EXISTS {runs} (
    space        INTEGER NOT NULL,
    name         BLOB    NOT NULL,
    run          BLOB    NOT NULL,
    state        INTEGER NOT NULL,
    fence        INTEGER NOT NULL,
    attempts     INTEGER NOT NULL,
    failures     INTEGER NOT NULL,
    crashes      INTEGER NOT NULL,
    at_most_once INTEGER NOT NULL,
    scheduled    INTEGER NOT NULL,
    started      INTEGER NOT NULL,
    finished     INTEGER NOT NULL,
    expires      INTEGER NOT NULL,
    owner        BLOB    NOT NULL,
    failure      BLOB    NOT NULL,
    request      BLOB    NOT NULL,
    result       BLOB    NOT NULL,
    PRIMARY KEY (space, name, run)
);
CREATE INDEX IF NOT EXISTS {runs_by_start} ON {.runs} (space, name, started);
CREATE INDEX IF NOT EXISTS {runs_by_state} ON {.runs} (space, name, state);

CREATE TABLE IF NOT EXISTS {jobs} (
    name    BLOB    NOT NULL PRIMARY KEY,
    horizon INTEGER NOT NULL
);
