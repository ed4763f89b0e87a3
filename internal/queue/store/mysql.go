package store

import (
	"context"
	"errors"
)

// mysql is also MariaDB. A write there locks every row that it reads, so a write to a list of rows names its index.
type mysql struct{}

func (mysql) lockQueue(t Tx) (queueRow, error) {
	if t.mode == Exclusive {
		return t.lockByWriting()
	}
	return t.lockByReading(`SELECT turns FROM {queues} WHERE id = ? LIMIT 1 LOCK IN SHARE MODE`, t.queue)
}

func (mysql) keepsDeadEntries() bool { return true }

// inflowWriters would need the PROCESS privilege.
func (mysql) inflowWriters(context.Context, *Store) (*writers, error) {
	return nil, errors.ErrUnsupported
}

func (mysql) floorOnServer() string { return "(CASE ? WHEN 0 THEN ? END)" }

func (mysql) wantedKey() string { return "c.wanted" }

// noReadAhead mentions a BLOB column, since InnoDB then reads one row at a time. Otherwise it reads up to a hundred
// rows of the key despite LIMIT 1, and the most when the table has grown since its statistics were taken.
func (mysql) noReadAhead() string { return " AND length(headers) >= 0" }

func (mysql) indexedSeq() string { return "seq" }

func (mysql) updateTarget(table, hint string) string { return table + " t" + hint }

// deleteTarget uses the form for several tables, which is the only DELETE that takes a hint.
func (mysql) deleteTarget(table, hint string) string { return "t FROM " + table + " t" + hint }
