package dialect

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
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

func (b pgBackend) Take(ctx context.Context, claims []storage.Claim) ([]storage.Result, error) {
	index := make(map[string]int, len(claims))
	for i, c := range claims {
		index[c.Token] = i
	}
	rows := listOf(claims, "", func(c storage.Claim) []any { return append(claimValues(c), micros(c.Lease)) })
	results := make([]storage.Result, len(claims))
	return results, b.write(ctx, func(s *session) error {
		return s.each(b.sql(`INSERT INTO {locks} AS l (`+claimColumns+`, counter, fence, since, expires)
			SELECT `+claimColumns+`, now, now, now, now + lease FROM `+pgClock+`, unnest(
				?::bigint[], ?::bytea[], ?::bigint[], ?::bytea[], ?::bigint[], ?::bigint[], ?::bigint[],
				?::bigint[], ?::bigint[], ?::bigint[], ?::bytea[], ?::bytea[], ?::bigint[]) c(`+claimColumns+`, lease)`+
			takeOver+` RETURNING token, fence, expires`), rows.arrays(), func(rows *sql.Rows) error {
			var token sql.RawBytes
			r := storage.Result{Outcome: storage.Done}
			if err := rows.Scan(&token, &r.Fence, (*int64)(&r.Expires)); err != nil {
				return err
			}
			results[index[string(token)]] = r
			return nil
		})
	})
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
	return collect(ctx, b.base, func(rows *sql.Rows) (storage.Result, error) {
		released, err := scalar[int64](rows)
		return storage.Result{Outcome: done(released != 0)}, err
	}, b.sql(`SELECT * FROM {release}(?, ?, ?, ?, ?, ?)`), append(releaseList(rs).arrays(), b.channel())...)
}

func (b pgBackend) Lines(ctx context.Context, names []storage.Name) ([]storage.Row, error) {
	return collect(ctx, b.base, scanLine, b.sql(`SELECT `+lineColumns+`, (SELECT {now}) FROM {lines}(?, ?) l`),
		listOf(names, "", nameValues).arrays()...)
}

func pgPurge(s *session, table string, rows list) (int64, error) {
	types := make([]string, len(rows.columns))
	for i, value := range rows.rows[0] {
		if types[i] = "?::bytea[]"; isNumber(value) {
			types[i] = "?::bigint[]"
		}
	}
	return s.exec(s.sql(fmt.Sprintf(`DELETE FROM %[1]s WHERE ctid = ANY (ARRAY (
		SELECT found.ctid FROM unnest(%s) k(%s), LATERAL (SELECT ctid FROM %[1]s t WHERE %[4]s FOR UPDATE SKIP LOCKED) found))`,
		table, strings.Join(types, ", "), strings.Join(rows.columns, ", "), matching("t", "k", rows.columns))), rows.arrays()...)
}

func isNumber(value any) bool {
	_, ok := value.(int64)
	return ok
}
