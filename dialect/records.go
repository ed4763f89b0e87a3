package dialect

import (
	"context"
	"database/sql"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// records implements storage.Records.
type records struct{ *sqldb.DB }

// forever is the lifetime of a record that does not expire, and also that record's
// expiry. The expiry then stays the same at every swap, which leaves its index alone.
const forever = 1 << 62

// nilSuffix is added to the writer's token if the value was nil, because the value's own column cannot tell nil from empty.
const nilSuffix = " nil"

const (
	// The outer join gives a row, and so the time, even if there is no record.
	selectRecord = `SELECT {time}, COALESCE(r.version, 0), COALESCE(r.expires, 0), r.writer, r.value
		FROM (SELECT 1) one LEFT JOIN {records} r ON r.name = ?`
	insertRecord = `{insert_new} INTO {records} (version, expires, writer, value, name)
			SELECT ?, {least}({time} + ?, ?), ?, ?, ? FROM (SELECT 1) one WHERE {time} < ? {if_absent}`
	updateRecord = `UPDATE {records} SET version = ?, expires = {least}({time} + ?, ?), writer = ?, value = ?` +
		` WHERE name = ? AND version = ?`
)

func (db records) Record(ctx context.Context, key string) (storage.Record, error) {
	return sqldb.First(ctx, db.DB, scanRecord, db.SQL(selectRecord), []byte(key))
}

func scanRecord(rows *sql.Rows) (storage.Record, error) {
	var record storage.Record
	var expires sqldb.Time
	var writer, value []byte
	err := rows.Scan(&record.Now, &record.Version, &expires, &writer, &value)
	record.Live = expires > record.Now

	token, valueWasNil := strings.CutSuffix(string(writer), nilSuffix)
	record.Writer = token
	if !valueWasNil {
		record.Value = sqldb.NonNilBytes(value) // some drivers give nil for an empty value
	}
	return record, err
}

func (db records) Swap(ctx context.Context, swap storage.Swap) (bool, error) {
	writer := swap.Writer
	if swap.Value == nil {
		writer += nilSuffix
	}
	args := []any{swap.To, lifetime(swap), int64(forever), []byte(writer), sqldb.NonNilBytes(swap.Value), []byte(swap.Key)}

	var template string
	switch {
	case swap.From == 0: // the record has no row
		template = insertRecord
		args = append(args, int64(swap.Before))
	case swap.Before != 0: // the row is a tombstone
		template = updateRecord + ` AND {time} < ?`
		args = append(args, swap.From, int64(swap.Before))
	default: // the record must still be live
		template = updateRecord + ` AND expires > {time}`
		args = append(args, swap.From)
	}
	changed, err := db.Exec(ctx, db.SQL(template), args...)
	return changed > 0, err
}

// lifetime returns how long after a swap the record expires, in microseconds.
func lifetime(swap storage.Swap) int64 {
	switch {
	case swap.Delete:
		// A tombstone expires well in the past. A reader's clock may have stopped
		// at the start of the reader's statement, which can be before this write began.
		return -micros(sqldb.Timeout)
	case swap.KeepFor == 0:
		return forever
	}
	return micros(swap.KeepFor)
}
