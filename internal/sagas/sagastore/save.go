package sagastore

import (
	"context"
	"database/sql"
	"time"

	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

const (
	saveTimeout = 5 * time.Second
	// sharedStateBytes is the largest state that shares a commit with others.
	sharedStateBytes = 64 << 10
)

// A Save replaces a saga's row with To, if the row still has the stamp From. If From is nil, it adds the row unless there is one.
type Save struct {
	From *Stamp
	To   Record
	// Alone keeps the save from sharing a commit. It is for a retry, which must not fail again because of its neighbours.
	Alone bool
}

// Replacing returns the save that turns the row from into to.
func Replacing(from, to Record) Save {
	return Save{From: new(from.Stamp()), To: to}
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
		Alone:   save.Alone || len(save.To.StateJSON) > sharedStateBytes,
		Done:    func() { close(done) },
	}
	s.saves.Submit(call)
	<-done
	return call.Result == applied, call.Err
}

// SaveLocked replaces a row that the session has read with [Store.Lock].
func (s *Store) SaveLocked(session *sqldb.Session, save Save) error {
	query, args := s.statementOf(save)
	_, err := session.Exec(query, args...)
	return err
}

// updateOf returns the statement for the save of a row that exists. The statement ends with its condition.
func (s *Store) updateOf(save Save) statement {
	key := save.To.Ref()
	template, args := s.queues.Update(store.ConditionalWrite{
		From: save.From.Claim,
		To:   save.To.Header,
		Set:  save.To.changingFields(),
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
	if len(saves) == 1 {
		query, args := s.statementOf(saves[0])
		changed, err := s.db.Exec(ctx, query, args...)
		if changed > 0 {
			results[0] = applied
		}
		return results, err
	}
	err := s.db.ReadCommitted(ctx, func(session *sqldb.Session) error {
		return s.saveTogether(session, saves, results)
	})
	return results, err
}

// saveTogether takes three statements however many saves there are, and fills in their results. It adds the new rows,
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
	}
	if len(replaced) == 0 {
		return nil
	}
	return session.Insert(s.queues.Overwrite(replaced, "ref", Record{}.changingFields()))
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
