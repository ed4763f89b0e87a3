package dialect

import (
	"context"
	"database/sql"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

type records struct{ *sqldb.DB }

// forever is the life of a record that does not expire, and its expiry. That stays the same, so a swap leaves its index alone.
const forever = 1 << 62

// nilValue ends the writer's token if the value was nil, which the value's own column cannot tell from empty.
const nilValue = " nil"

func (b records) Record(ctx context.Context, key string) (storage.Record, error) {
	return sqldb.First(ctx, b.DB, func(rows *sql.Rows) (r storage.Record, err error) {
		var expires sqldb.Time
		var writer []byte
		err = rows.Scan(&r.Now, &r.Version, &expires, &writer, &r.Value)
		r.Live, r.Writer = expires > r.Now, string(writer)
		r.Value = sqldb.Blob(r.Value) // some drivers give nil for an empty value
		if original, wasNil := strings.CutSuffix(r.Writer, nilValue); wasNil {
			r.Writer, r.Value = original, nil
		}
		return r, err
	}, b.SQL(`SELECT {time}, COALESCE(r.version, 0), COALESCE(r.expires, 0), r.writer, r.value
		FROM (SELECT 1) one LEFT JOIN {records} r ON r.name = ?`), []byte(key))
}

func (b records) Swap(ctx context.Context, s storage.Swap) (bool, error) {
	life := micros(s.KeepFor)
	if s.Delete {
		// A reader's clock may have stopped before this write began, at the start of its statement.
		life = -micros(sqldb.Timeout)
	} else if s.KeepFor == 0 {
		life = forever
	}
	if s.Value == nil {
		s.Writer += nilValue
	}
	args := []any{s.To, life, int64(forever), []byte(s.Writer), sqldb.Blob(s.Value), []byte(s.Key)}
	const update = `UPDATE {records} SET version = ?, expires = {least}({time} + ?, ?), writer = ?, value = ? WHERE name = ? AND version = ?`
	var template string
	switch {
	case s.From == 0:
		template, args = `{insert_new} INTO {records} (version, expires, writer, value, name)
			SELECT ?, {least}({time} + ?, ?), ?, ?, ? FROM (SELECT 1) one WHERE {time} < ? {if_absent}`, append(args, int64(s.Before))
	case s.Before != 0:
		template, args = update+` AND {time} < ?`, append(args, s.From, int64(s.Before))
	default:
		template, args = update+` AND expires > {time}`, append(args, s.From)
	}
	n, err := b.Exec(ctx, b.SQL(template), args...)
	return n > 0, err
}
