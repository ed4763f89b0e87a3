package dialect

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/dblock/dblock/internal/storage"
)

type postgres struct{}

// now() would be the start of the transaction, which may be a caller's long one.
const pgNow = `CAST(date_part('epoch', clock_timestamp()) * 1e6 AS bigint)`

// pgClock is a one-row table that has the time. It also bounds the wait for a
// row that another transaction sits on, for this statement only.
const pgClock = `(SELECT {now} AS now, set_config('lock_timeout', '100ms', true)) clock`

func (postgres) Name() string { return "postgres" }

func (postgres) Product(ctx context.Context, db *sql.DB) (product string, err error) {
	err = db.QueryRowContext(ctx, `SELECT version()`).Scan(&product)
	return product, err
}

func (postgres) Recognizes(product string) bool {
	return strings.HasPrefix(product, "PostgreSQL ") && !strings.Contains(product, "-YB-") && !strings.Contains(product, "Redshift")
}

func (postgres) Quote(identifier string) string {
	return `"` + strings.ReplaceAll(identifier, `"`, `""`) + `"`
}

func (postgres) Classify(err error) error {
	if err == nil {
		return nil
	}
	var server interface{ SQLState() string }
	if !errors.As(err, &server) {
		return storage.Mark(storage.Unknown, err)
	}
	switch code := server.SQLState(); {
	case code == "40001", code == "40P01", code == "55P03": // serialization, deadlock, lock timeout
		return storage.Mark(storage.Busy, err)
	case code == "42P01", code == "42883", code == "3F000": // no such table, function, schema
		return missingTable(err)
	case code == "42501": // no grant
		return storage.BadSetup(err)
	case code == "25006": // read-only
		return demotedError{err}
	case code == "53300", code == "40003", strings.HasPrefix(code, "08"), strings.HasPrefix(code, "57"): // connections, shutdown, cancel
		return storage.Mark(storage.Unknown, err)
	}
	return err
}

func (e postgres) Change(ctx context.Context, db storage.Querier, c storage.Change) error {
	return changeRow(ctx, e, db, c, func(n int) string { return "$" + strconv.Itoa(n) }, "")
}

func (e postgres) Open(ctx context.Context, db *sql.DB, prefix storage.Prefix) (storage.Backend, []string, error) {
	b := pgBackend{newBase(flavor{
		Engine: e, driver: "postgres", after: rowAfter, purge: pgPurge,
		words: strings.NewReplacer("{now}", pgNow, "{greatest}", "greatest", "{least}", "least",
			"{insert_new}", "INSERT", "{if_absent}", "ON CONFLICT DO NOTHING"),
	}, db, prefix)}

	var version, fsync, synchronous string
	var asyncReplicas bool
	err := db.QueryRowContext(ctx, `SELECT current_setting('server_version'), current_setting('fsync'), current_setting('synchronous_commit'),
		EXISTS (SELECT FROM pg_stat_replication)
			AND (current_setting('synchronous_standby_names') = '' OR current_setting('synchronous_commit') = 'local')`).
		Scan(&version, &fsync, &synchronous, &asyncReplicas)
	if err != nil {
		return nil, nil, e.Classify(err)
	}
	if !atLeast(version, 12) {
		return nil, nil, storage.Invalid("PostgreSQL %s is not supported: 12 or later is needed", version)
	}
	var warnings []string
	if fsync == "off" {
		warnings = append(warnings, "fsync is off")
	}
	if synchronous == "off" {
		warnings = append(warnings, "synchronous_commit is off")
	}
	if asyncReplicas {
		warnings = append(warnings, "the server has replicas but none is synchronous, so a failover may lose commits")
	}
	return b, warnings, nil
}

type pgBackend struct{ *base }

// arrays returns l's columns as array literals, which every driver can send.
func (l list) arrays() []any {
	args := make([]any, len(l.rows[0]))
	var literal []byte
	for column := range args {
		literal = append(literal[:0], '{')
		for _, row := range l.rows {
			switch value := row[column].(type) {
			case int64:
				literal = strconv.AppendInt(literal, value, 10)
			case []byte:
				literal = hex.AppendEncode(append(literal, `\\x`...), value)
			}
			literal = append(literal, ',')
		}
		literal[len(literal)-1] = '}'
		args[column] = string(literal)
	}
	return args
}

// source returns l as the table c, and the arguments for that. Arrays take long
// to parse, so a lone row is sent as it is.
func (l list) source() (string, []any) {
	lone := len(l.rows) == 1
	var sql strings.Builder
	for i, value := range l.rows[0] {
		if i > 0 {
			sql.WriteString(", ")
		}
		if _, number := value.(int64); number {
			sql.WriteString("?::bigint")
		} else {
			sql.WriteString("?::bytea")
		}
		if !lone {
			sql.WriteString("[]")
		}
	}
	named := ") c(" + strings.Join(l.columns, ", ") + ")"
	if lone {
		return "(SELECT " + sql.String() + named, l.rows[0]
	}
	return "unnest(" + sql.String() + named, l.arrays()
}

// upsert runs a statement on the table c, which returns the token, fence and expiry of each claim that it settled.
func (b pgBackend) upsert(ctx context.Context, insert string, c list, conflict string) ([]storage.Result, error) {
	const tokenColumn = 3
	index := make(map[string]int, len(c.rows))
	for i, row := range c.rows {
		index[string(row[tokenColumn].([]byte))] = i
	}
	source, args := c.source()
	results := make([]storage.Result, len(c.rows))
	return results, b.write(ctx, func(s *session) error {
		return s.each(b.sql(insert+` FROM `+pgClock+`, `+source+conflict+` RETURNING token, fence, expires`), args, func(rows *sql.Rows) error {
			var token []byte
			var r storage.Result
			if err := rows.Scan(&token, &r.Fence, (*int64)(&r.Expires)); err != nil {
				return err
			}
			r.Outcome = done(r.Fence != 0)
			results[index[string(token)]] = r
			return nil
		})
	})
}

func (b pgBackend) Take(ctx context.Context, claims []storage.Claim) ([]storage.Result, error) {
	return b.upsert(ctx, `INSERT INTO {locks} AS l (`+claimColumns+`, counter, fence, since, expires) SELECT `+claimColumns+`, now, now, now, now + lease`,
		listOf(claims, claimColumns+", lease", func(c storage.Claim) []any { return append(claimValues(c), micros(c.Lease)) }), takeOver)
}

func (b pgBackend) Draw(ctx context.Context, c storage.Claim) error {
	_, err := b.change(ctx, `WITH key AS (
			INSERT INTO {locks} AS l (space, name, slot, counter, queued) SELECT ?, ?, 0, now, 1 FROM `+pgClock+raiseCounter+`)
		INSERT INTO {locks} (`+claimColumns+`, fence, since, expires)
		SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, counter, {now}, {now} + ? FROM key ON CONFLICT DO NOTHING`,
		append(append(nameValues(c.Name), claimValues(c)...), micros(c.Lease))...)
	return err
}

func (b pgBackend) Extend(ctx context.Context, es []storage.Extension) ([]storage.Result, error) {
	return collect(ctx, b.base, func(rows *sql.Rows) (storage.Result, error) {
		expires, err := scalar[int64](rows)
		return storage.Result{Outcome: done(expires != 0), Expires: storage.Time(expires)}, err
	}, b.sql(`SELECT * FROM {extend}(?, ?, ?, ?, ?, ?)`), extensionList(es).arrays()...)
}

func (b pgBackend) Release(ctx context.Context, rs []storage.Release) ([]storage.Result, error) {
	if !slices.ContainsFunc(rs, func(r storage.Release) bool { return r.Slot != 0 }) {
		// An upsert always finds its row by the index, and takes half the function's time.
		// If the row is absent it leaves a dead one, with no fence, for the reaper.
		return b.upsert(ctx, `INSERT INTO {locks} AS l (space, name, slot, token, min_hold, expires) SELECT space, name, slot, token, keep, now`,
			releaseList(rs), ` ON CONFLICT (space, name, slot) DO UPDATE
			SET state = 0, expires = least(l.expires, greatest(excluded.expires, l.since + excluded.min_hold))
			WHERE CASE WHEN l.token <> excluded.token THEN false
				WHEN l.state = 0 AND l.expires <= greatest(excluded.expires, l.since + excluded.min_hold) THEN false
				WHEN l.queued = 1 THEN pg_notify('`+b.channel()+`', l.space || ' ' || encode(l.name, 'hex')) IS NOT NULL
				ELSE true END`)
	}
	return collect(ctx, b.base, func(rows *sql.Rows) (storage.Result, error) {
		released, err := scalar[int64](rows)
		return storage.Result{Outcome: done(released != 0)}, err
	}, b.sql(`SELECT * FROM {release}(?, ?, ?, ?, ?, ?)`), append(releaseList(rs).arrays(), b.channel())...)
}

func (b pgBackend) Lines(ctx context.Context, names []storage.Name, last int64) ([]storage.Row, error) {
	return collect(ctx, b.base, scanLine, b.sql(`SELECT `+lineColumns+`, (SELECT {now}) FROM {lines}(?, ?, ?) l`),
		append(listOf(names, "", nameValues).arrays(), last)...)
}

func pgPurge(s *session, table string, rows list) (int64, error) {
	source, args := rows.source()
	return s.exec(s.sql(`DELETE FROM `+table+` WHERE ctid = ANY (ARRAY (SELECT found.ctid FROM `+source+`,
		LATERAL (SELECT ctid FROM `+table+` t WHERE `+matching("t", "c", rows.columns)+` FOR UPDATE SKIP LOCKED) found))`), args...)
}
