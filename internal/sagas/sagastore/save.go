package sagastore

import (
	"bytes"
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

const (
	saveTimeout = 5 * time.Second
	// sharedStateBytes is the largest state that shares a commit with others.
	sharedStateBytes = 64 << 10
	// A shared commit writes the state even if that has not changed, and a saga saves once for every few items.
	// So a save of items shares a commit only if its state is small, and its items are few.
	sharedItemStateBytes = 1 << 10
	sharedItems          = 32
)

// A Save replaces a saga's row with To, if the row still has the stamp From. If From is nil, it adds the row unless there is one.
type Save struct {
	From *Stamp
	To   Record
	// Alone keeps the save from sharing a commit. It is for a retry, which must not fail again because of its neighbours.
	Alone bool

	// items are those that the save changes, and keepsState is set if the save leaves the user's state as it is.
	items      []progress.Item
	keepsState bool
	// keepsRow is set if the save only locks the saga's row, and checks its stamp: see [Store.Advancing].
	keepsRow bool
}

// Adding returns the save that adds a row.
func Adding(row Record) Save {
	return Save{To: row, items: row.Progress.ChangedItems(progress.Progress{})}
}

// Replacing returns the save that turns the row from into to.
func Replacing(from, to Record) Save {
	return Save{
		From:       new(from.Stamp()),
		To:         to,
		items:      to.Progress.ChangedItems(from.Progress),
		keepsState: bytes.Equal(from.StateJSON, to.StateJSON),
	}
}

// HasWritten reports whether a whole record is what the save has written. An earlier copy of the save may have applied, although it got no answer.
//
// The stamp alone does not tell, since a Local call that got no answer leaves the same stamp, with other progress.
// Amendments that have come since are ignored here: they make the driver's next write fail, and are read then.
func (save Save) HasWritten(stored Record) bool {
	sent := save.To.Stamp()
	sent.Amendments = stored.Amendments
	if stored.Stamp() != sent || stored.Nonce != save.To.Nonce {
		return false
	}
	if !bytes.Equal(stored.Progress.Encode(), save.To.Progress.Encode()) {
		return false
	}
	return !slices.ContainsFunc(save.items, func(item progress.Item) bool { return !stored.Progress.HasItem(item) })
}

func (save Save) sharesCommit() bool {
	if len(save.items) > 0 {
		return !save.Alone && len(save.items) <= sharedItems && len(save.To.StateJSON) <= sharedItemStateBytes
	}
	return !save.Alone && len(save.To.StateJSON) <= sharedStateBytes
}

// A saveResult is what has become of one save.
type saveResult int

const (
	// rejected: the row is not the one that the save expected.
	rejected saveResult = iota
	applied
	// skipped: another transaction has the row locked, so the save is sent again by itself.
	skipped
)

// Save makes one attempt at a write, and reports whether that has applied. Saves that arrive together share a commit.
func (s *Store) Save(save Save) (bool, error) {
	key := save.To.Ref()
	done := make(chan struct{})
	call := &batch.Call[Save, saveResult]{
		Request: save,
		Key:     storage.Key{Name: storage.Name{Text: string(key[:])}},
		Timeout: saveTimeout,
		Alone:   !save.sharesCommit(),
		Done:    func() { close(done) },
	}
	s.saves.Submit(call)
	<-done
	return call.Result == applied, call.Err
}

// SaveLocked replaces a row that the session has read with [Store.Lock].
func (s *Store) SaveLocked(session *sqldb.Session, save Save) error {
	_, err := s.saveOne(session, save)
	return err
}

// saveOne makes a save in a transaction.
func (s *Store) saveOne(session *sqldb.Session, save Save) (saveResult, error) {
	if save.keepsRow {
		return s.saveOnlyItems(session, save)
	}
	query, args := s.statementOf(save)
	changed, err := session.Exec(query, args...)
	if err != nil || changed == 0 {
		return rejected, err
	}
	return applied, s.saveItems(session, save)
}

// updateOf returns the statement for the save of a row that exists. The statement ends with its condition.
func (s *Store) updateOf(save Save) statement {
	key := save.To.Ref()
	fields := save.To.changingFields
	if save.keepsState {
		fields = save.To.progressFields
	}
	template, args := s.queues.Update(store.ConditionalWrite{
		From: save.From.Claim,
		To:   save.To.Header,
		Set:  fields(),
		Where: []store.Field{
			{Column: "ref", Value: key[:]},
			{Column: "version", Value: save.From.Version},
			{Column: "mail", Value: save.From.Amendments},
		},
	})
	return statement{template: template, args: args}
}

// statementOf returns a save as one statement, which changes one row or none.
func (s *Store) statementOf(save Save) (query string, args []any) {
	if save.From == nil {
		return s.onlyStatement(s.insertionUnlessTaken(save.To.row()))
	}
	update := s.updateOf(save)
	return s.db.SQL(update.template), update.args
}

func (s *Store) insertionUnlessTaken(rows ...store.NewRow) sqldb.Insertion {
	insertion := s.queues.Insertion(rows)
	insertion.Key = []string{"ref"}
	return insertion
}

// onlyStatement returns the statement of an insertion of one row.
func (s *Store) onlyStatement(insertion sqldb.Insertion) (query string, args []any) {
	for query, args := range s.db.Insert(insertion) {
		return query, args
	}
	return "", nil
}

// saveAll makes saves in one commit.
func (s *Store) saveAll(ctx context.Context, saves []Save) ([]saveResult, error) {
	results := make([]saveResult, len(saves))
	if len(saves) == 1 && !saves[0].touchesItems() {
		query, args := s.statementOf(saves[0])
		changed, err := s.db.Exec(ctx, query, args...)
		if changed > 0 {
			results[0] = applied
		}
		return results, err
	}
	err := s.db.ReadCommitted(ctx, func(session *sqldb.Session) error {
		if len(saves) > 1 {
			return s.saveTogether(session, saves, results)
		}
		var err error
		results[0], err = s.saveOne(session, saves[0])
		return err
	})
	return results, err
}

// saveTogether takes three statements for the sagas' rows however many saves there are, and fills in their results. It adds the new rows,
// locks all rows to see what they have now, and overwrites those that have the stamps that their saves expect.
func (s *Store) saveTogether(session *sqldb.Session, saves []Save, results []saveResult) error {
	keys := make([]Ref, len(saves))
	var added []store.NewRow
	for i, save := range saves {
		keys[i] = save.To.Ref()
		if save.From == nil {
			added = append(added, save.To.row())
		}
	}
	if len(added) > 0 {
		if err := session.Insert(s.insertionUnlessTaken(added...)); err != nil {
			return err
		}
	}

	rows, err := s.tryLock(session, keys)
	if err != nil {
		return err
	}
	var replaced []store.NewRow
	var withItems []Save
	for i, save := range saves {
		row, locked := rows[keys[i]]
		switch {
		case !locked:
			results[i] = skipped
		case save.From == nil && row.nonce == save.To.Nonce && row.stamp == save.To.Stamp():
			results[i] = applied
		case save.From != nil && row.stamp == *save.From:
			results[i] = applied
			replaced = append(replaced, save.To.row())
		default:
			results[i] = rejected
		}
		if results[i] == applied && save.touchesItems() {
			withItems = append(withItems, save)
		}
	}
	if err := s.saveItems(session, withItems...); err != nil {
		return err
	}
	if len(replaced) == 0 {
		return nil
	}
	return session.Insert(s.queues.Overwrite(replaced, "ref", saves[0].To.changingFields()))
}

type lockedRow struct {
	stamp Stamp
	nonce string
}

// tryLock leaves out the rows that another transaction has locked, so that one row cannot hold up the rest.
func (s *Store) tryLock(session *sqldb.Session, keys []Ref) (map[Ref]lockedRow, error) {
	locked := map[Ref]lockedRow{}
	query, args := s.db.LockingLookup(lookup(summaryColumns+", t.nonce", keys))
	err := session.Each(query, args, func(rows *sql.Rows) error {
		var nonce string
		key, summary, err := scanSummary(rows, &nonce)
		locked[key] = lockedRow{stamp: summary.Stamp(), nonce: nonce}
		return err
	})
	return locked, err
}
