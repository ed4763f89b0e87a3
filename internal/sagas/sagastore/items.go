package sagastore

import (
	"context"
	"database/sql"
	"reflect"

	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sqldb"
)

// The branch of each item has a row of its own. Those rows are written only in a transaction that has locked
// the saga's row and checked its stamp, so that stamp guards them too.
const (
	selectItems = `SELECT step, place, item, progress FROM {saga_items} WHERE nonce = ?`
	lockSummary = `SELECT ` + summaryColumns + ` FROM {sagas} t WHERE ref = ? LIMIT 1 FOR UPDATE`
	expireItems = `UPDATE {saga_items} SET expires = ? WHERE nonce = ?`
)

func scanItem(rows *sql.Rows) (progress.Item, error) {
	var item progress.Item
	err := rows.Scan(&item.ID.Step, &item.ID.Index, &item.Text, &item.Progress)
	return item, err
}

// WholeRecord is [Store.Record] with the saga's items. The items may be newer than the row, unless the caller has claimed the saga.
func (s *Store) WholeRecord(ctx context.Context, key Ref) (Record, error) {
	record, err := s.Record(ctx, key)
	if err != nil || !record.Progress.LacksItems() {
		return record, err
	}
	items, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]progress.Item, error) {
		return sqldb.Query(ctx, s.db, scanItem, s.db.SQL(selectItems), []byte(record.Nonce))
	})
	if err != nil {
		return Record{}, err
	}
	return record.withItems(items), nil
}

func (r Record) withItems(items []progress.Item) Record {
	whole, err := r.Progress.WithItems(items)
	if err != nil {
		return r.damagedBy(err, r.Progress.Encode())
	}
	r.Progress = whole
	return r
}

// touchesItems reports whether a save has to write to the table of items.
func (save Save) touchesItems() bool { return len(save.items) > 0 || save.endsItems() }

func (save Save) endsItems() bool { return save.To.Progress.Over() && save.To.Progress.HasItems() }

func (standard) logsWholeRows() bool { return false }

// Advancing is [Replacing] for a driver's own write outside a Local call. Where updating a large row is costly,
// a save that changes nothing but items leaves the row as it is, and so keeps its version.
//
// The stamp then does not show whether such a save has applied. That is safe, since it can be repeated, and since
// it holds the row's lock from its check to its commit, so no copy of it can apply after a later write.
func (s *Store) Advancing(from, to Record) Save {
	save := Replacing(from, to)
	worthSparing := len(save.items) > 0 && !save.sharesCommit() && s.dialect.logsWholeRows() && s.db.RowLocksSuffice()
	if !worthSparing || !save.keepsState || from.Crashes > 0 {
		return save
	}
	to.Version = from.Version
	if to.Summary == from.Summary && reflect.DeepEqual(to.progressFields(), from.progressFields()) {
		save.To = to
		save.keepsRow = true
	}
	return save
}

func (s *Store) saveOnlyItems(session *sqldb.Session, save Save) (saveResult, error) {
	key := save.To.Ref()
	scan := func(rows *sql.Rows) (Summary, error) {
		_, summary, err := scanSummary(rows)
		return summary, err
	}
	locked, err := sqldb.All(session, scan, s.db.SQL(lockSummary), key[:])
	if err != nil || len(locked) == 0 || locked[0].Stamp() != *save.From {
		return rejected, err
	}
	return applied, s.saveItems(session, save)
}

// saveItems is for saves that have applied in the session's transaction.
func (s *Store) saveItems(session *sqldb.Session, saves ...Save) error {
	rows := sqldb.List{Columns: []string{"nonce", "step", "place", "expires", "item", "progress"}}
	for _, save := range saves {
		for _, item := range save.items {
			row := []any{[]byte(save.To.Nonce), int64(item.ID.Step), int64(item.ID.Index), int64(Forever), []byte(item.Text), item.Progress}
			rows.Rows = append(rows.Rows, row)
		}
	}
	if len(rows.Rows) > 0 {
		upsert := sqldb.Insertion{Table: "{saga_items}", Rows: rows, Key: []string{"nonce", "step", "place"}, Update: []string{"progress"}}
		if err := session.Insert(upsert); err != nil {
			return err
		}
	}

	for _, save := range saves {
		if !save.endsItems() {
			continue
		}
		if _, err := session.Exec(s.db.SQL(expireItems), int64(save.To.Expires), []byte(save.To.Nonce)); err != nil {
			return err
		}
	}
	return nil
}

// ItemSweep forgets the items of sagas that have expired. Items have an expiry of their own,
// because their saga's row may be reaped by an earlier release, which knows nothing of them.
func (s *Store) ItemSweep() sqldb.Sweep {
	return sqldb.Sweep{
		Table:       "{saga_items}",
		Key:         []string{"nonce", "step", "place"},
		ByteColumns: []string{"nonce"},
		Dead:        "true",
		Expiry:      "expires",
	}
}
