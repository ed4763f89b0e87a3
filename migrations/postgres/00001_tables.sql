-- +goose Up
-- Names are bytes, so that no encoding or collation can merge or split them.
-- Times are microseconds since 1970 on the database's clock.

-- Migrators that race take turns: IF NOT EXISTS alone does not make that safe.
SELECT pg_advisory_xact_lock(x'64626c6f636b'::bigint);

CREATE TABLE IF NOT EXISTS {locks} (
    space    bigint NOT NULL,
    name     bytea  NOT NULL,
    slot     bigint NOT NULL,
    counter  bigint NOT NULL DEFAULT 0,
    queued   bigint NOT NULL DEFAULT 0,
    state    bigint NOT NULL DEFAULT 0,
    fence    bigint NOT NULL DEFAULT 0,
    since    bigint NOT NULL DEFAULT 0,
    expires  bigint NOT NULL DEFAULT 0,
    token    bytea  NOT NULL DEFAULT '',
    ttl      bigint NOT NULL DEFAULT 0,
    min_hold bigint NOT NULL DEFAULT 0,
    no_renew bigint NOT NULL DEFAULT 0,
    weight   bigint NOT NULL DEFAULT 0,
    capacity bigint NOT NULL DEFAULT 0,
    owner    bytea  NOT NULL DEFAULT '',
    note     bytea  NOT NULL DEFAULT '',
    PRIMARY KEY (space, name, slot)
) WITH (fillfactor = 70);

CREATE TABLE IF NOT EXISTS {guards} (
    space bigint NOT NULL,
    name  bytea  NOT NULL,
    fence bigint NOT NULL,
    uses  bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (space, name)
);

CREATE TABLE IF NOT EXISTS {records} (
    name    bytea  NOT NULL PRIMARY KEY,
    version bigint NOT NULL,
    expires bigint NOT NULL,
    writer  bytea  NOT NULL,
    value   bytea  NOT NULL
);

CREATE TABLE IF NOT EXISTS {runs} (
    space        bigint NOT NULL,
    name         bytea  NOT NULL,
    run          bytea  NOT NULL,
    state        bigint NOT NULL,
    fence        bigint NOT NULL,
    attempts     bigint NOT NULL,
    failures     bigint NOT NULL,
    crashes      bigint NOT NULL,
    at_most_once bigint NOT NULL,
    scheduled    bigint NOT NULL,
    started      bigint NOT NULL,
    finished     bigint NOT NULL,
    expires      bigint NOT NULL,
    owner        bytea  NOT NULL,
    failure      bytea  NOT NULL,
    request      bytea  NOT NULL,
    result       bytea  NOT NULL,
    PRIMARY KEY (space, name, run)
);
CREATE INDEX IF NOT EXISTS {.runs_by_start} ON {runs} (space, name, started);
CREATE INDEX IF NOT EXISTS {.runs_by_state} ON {runs} (space, name, state);

CREATE TABLE IF NOT EXISTS {jobs} (
    name    bytea  NOT NULL PRIMARY KEY,
    horizon bigint NOT NULL
);

-- The three hot lookups are functions for the sake of their SET clauses. A plan
-- cached while the table was tiny would stay a sequential scan as it grows, and
-- a row that another transaction sits on would stall a whole group. The loops
-- lock rows in the order given, which a join does not.

-- +goose StatementBegin
CREATE OR REPLACE FUNCTION {lines}(spaces bigint[], names bytea[], last bigint) RETURNS SETOF {locks}
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    FOR i IN 1..cardinality(names) LOOP
        RETURN QUERY SELECT * FROM {locks} WHERE space = spaces[i] AND name = names[i] AND fence <= last;
    END LOOP;
END $$;
-- +goose StatementEnd

-- Returns, for each claim, an expiry that it now has at least, or 0 if it is gone.
-- A ticket other than 0 promotes the waiter that has it.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION {extend}(
    spaces bigint[], names bytea[], slots bigint[], tokens bytea[], leases bigint[], tickets bigint[]
) RETURNS SETOF bigint
LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '100ms' AS $$
DECLARE
    t bigint := date_part('epoch', clock_timestamp()) * 1e6;
BEGIN
    FOR i IN 1..cardinality(names) LOOP
        UPDATE {locks} SET
            since = CASE WHEN tickets[i] <> 0 AND state <> 1 THEN t ELSE since END,
            state = CASE WHEN tickets[i] <> 0 THEN 1 ELSE state END,
            expires = greatest(expires, t + leases[i])
        WHERE space = spaces[i] AND name = names[i] AND slot = slots[i]
            AND token = tokens[i] AND state <> 0 AND expires > t AND tickets[i] IN (0, fence);
        RETURN NEXT CASE WHEN FOUND THEN t + leases[i] ELSE 0 END;
    END LOOP;
END $$;
-- +goose StatementEnd

-- Returns, for each claim, 1 if it was released, or 0 if it was gone.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION {release}(
    spaces bigint[], names bytea[], slots bigint[], tokens bytea[], holds bigint[], channel text
) RETURNS SETOF bigint
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET lock_timeout = '100ms' AS $$
DECLARE
    t bigint := date_part('epoch', clock_timestamp()) * 1e6;
    awaited boolean;
BEGIN
    FOR i IN 1..cardinality(names) LOOP
        IF slots[i] = 0 OR holds[i] > 0 THEN
            UPDATE {locks} SET state = 0, expires = least(expires, greatest(t, since + holds[i]))
            WHERE space = spaces[i] AND name = names[i] AND slot = slots[i] AND token = tokens[i]
                AND (state <> 0 OR expires > greatest(t, since + holds[i]))
            RETURNING queued = 1 OR slot <> 0 INTO awaited;
        ELSE
            DELETE FROM {locks}
            WHERE space = spaces[i] AND name = names[i] AND slot = slots[i] AND token = tokens[i]
            RETURNING true INTO awaited;
        END IF;
        RETURN NEXT CASE WHEN FOUND THEN 1 ELSE 0 END;
        -- NOTIFY serializes commits, so it is sent only when somebody waits.
        IF awaited THEN
            PERFORM pg_notify(channel, spaces[i] || ' ' || encode(names[i], 'hex'))
            WHERE EXISTS (SELECT FROM {locks} WHERE space = spaces[i] AND name = names[i] AND state > 1);
        END IF;
    END LOOP;
END $$;
-- +goose StatementEnd
