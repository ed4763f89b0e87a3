package store

import (
	"context"
	"errors"
)

// sqlite has one writer at a time, so its statements need no hints and take no row locks.
type sqlite struct{}

func (sqlite) lockQueue(t Tx) (queueRow, error) { return t.lockByWriting() }

func (sqlite) keepsDeadEntries() bool { return false }

func (sqlite) inflowWriters(context.Context, *Store) (*writers, error) {
	return nil, errors.ErrUnsupported
}

func (sqlite) floorOnServer() string { return "(CASE ? WHEN 0 THEN ? END)" }

// wantedKey has a plus sign, without which SQLite reads all of a key's rows and sorts them.
func (sqlite) wantedKey() string { return "+c.wanted" }

func (sqlite) noReadAhead() string { return "" }

func (sqlite) indexedSeq() string { return "seq" }

func (sqlite) updateTarget(table, _ string) string { return table }

func (sqlite) deleteTarget(table, _ string) string { return "FROM " + table }
