package undo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/paging"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/tables"
)

// An Inspector shows the open undo records of a database, and settles those that are in conflict.
type Inspector struct{ log *Log }

// Inspect returns an inspector. It treats the table as [Open] does.
func Inspect(ctx context.Context, store *dblock.Store) (*Inspector, error) {
	log, err := Open(ctx, store)
	if err != nil {
		return nil, err
	}
	return &Inspector{log: log}, nil
}

// A Record is what is kept of one step that has been neither confirmed nor undone.
type Record struct {
	ID string
	// Saga is the id of the step's saga, which may be in another database. Step is the name of the step, or of its participant.
	Saga, Step string
	Created    time.Time
	// Conflict says why the last undo restored nothing. It is empty if no undo has met a conflict.
	Conflict string
}

func recordOf(h head) Record {
	return Record{ID: h.id, Saga: h.sagaID, Step: h.step, Created: h.created.UTC(), Conflict: string(h.conflict)}
}

// List returns up to limit records, with those in conflict first, and otherwise oldest first.
func (i *Inspector) List(ctx context.Context, limit int, opts ...dblock.ListOption) ([]Record, error) {
	return i.list(ctx, limit, opts, standingConflict, standingOpen)
}

// Conflicts is [Inspector.List] for the records that are in conflict.
func (i *Inspector) Conflicts(ctx context.Context, limit int, opts ...dblock.ListOption) ([]Record, error) {
	return i.list(ctx, limit, opts, standingConflict)
}

func (i *Inspector) list(ctx context.Context, limit int, opts []dblock.ListOption, standings ...standing) ([]Record, error) {
	page, err := paging.Open[place]("records", limit, opts)
	if err := cmp.Or(err, i.log.host.Err()); err != nil {
		return nil, err
	}
	heads, err := listHeads(ctx, i.log.host.DB(), standings, page.Start(), limit)
	if err != nil {
		return nil, errs.Wrap(err, "listing undo records")
	}
	page.Close(len(heads), limit, func(index int) place {
		h := heads[index]
		return place{Standing: h.standing, Created: h.created, ID: h.id}
	})

	var all []Record
	for _, h := range heads {
		all = append(all, recordOf(h.head))
	}
	return all, nil
}

// A Change is one write of a step to one row. It has the row's data, so keep it out of logs.
type Change struct {
	Table string
	Kind  Kind
	// Key has the row's primary key, as in "id = 7".
	Key     []string
	Columns []ColumnChange
	// Conflict says why the write cannot be undone as the row is now. It does not cover constraints, or rows that refer to this one.
	Conflict string
}

// A ColumnChange has a column's values as text, and "" where there is no such row or column. Now is what
// an undo would find there, once it had undone the step's later writes. On MySQL and MariaDB a TIMESTAMP is in seconds since 1970.
type ColumnChange struct {
	Column             string
	Before, After, Now string
}

// Show returns a record, and each of its writes in the order in which they would be undone. It only reads.
// Like [Inspector.Restore] and [Inspector.Abandon], it gives [dblock.ErrNotFound] for an unknown id.
func (i *Inspector) Show(ctx context.Context, id string) (Record, []Change, error) {
	if err := i.check(id); err != nil {
		return Record{}, nil, err
	}
	var rec record
	err := i.log.host.DB().Read(ctx, func(session *sqldb.Session) (err error) {
		rec, err = i.log.recordsIn(ctx, session.Tx()).read(id)
		return err
	})
	if err != nil {
		return Record{}, nil, errs.Wrap(err, "reading the undo record")
	}
	if rec.parts == 0 {
		return Record{}, nil, errNoRecord(id)
	}
	j, err := decodeJournal(rec.images)
	if err != nil {
		return recordOf(rec.head), nil, err
	}

	// Each table has a transaction of its own, since on Postgres a table that is missing ends the transaction.
	changes := make([][]Change, len(j.Writes))
	for table := range j.Tables {
		err := i.log.host.DB().Read(ctx, func(session *sqldb.Session) error {
			return previewTable(ctx, i.log.catalog.In(session.Tx(), tables.Reading), j, table, rec.byTriggers, changes)
		})
		if err != nil && !errors.As(err, new(conflict)) {
			return Record{}, nil, errs.Wrap(err, "reading the rows of the undo record")
		}
	}
	slices.Reverse(changes)
	return recordOf(rec.head), slices.Concat(changes...), nil
}

// Restore gives the record's rows their earlier values, even where that overwrites somebody else's write, and deletes the record.
// An addition is subtracted, and an update of a row that has since been deleted is passed over. The step's Undo then has nothing left to do.
//
// Restore is for a saga that is rolling back. If the saga goes on instead, it ends without this step's writes.
// It gives [dblock.ErrConflict] if a constraint, a reference or a change to the table is in the way, and [dblock.ErrHeld]
// if the saga's later write to the same row is still open. It then changes nothing.
func (i *Inspector) Restore(ctx context.Context, id string) error {
	err := i.settle(ctx, id, "restored", func(ctx context.Context, session *sqldb.Session) (bool, error) {
		return i.log.restore(ctx, session.Tx(), id, overwrite)
	})
	if c, ok := errors.AsType[conflict](err); ok {
		return fmt.Errorf("%w: nothing is restored, because of %s", errs.ErrConflict, c.Error())
	}
	return err
}

// Abandon deletes a record, and leaves its rows as they are now. The step's Undo then has nothing left to do.
func (i *Inspector) Abandon(ctx context.Context, id string) error {
	return i.settle(ctx, id, "abandoned", func(ctx context.Context, session *sqldb.Session) (bool, error) {
		parts, err := i.log.recordsIn(ctx, session.Tx()).delete(id)
		return parts > 0, err
	})
}

// settle runs an operator's action in a transaction. The action reports whether it has found the record.
func (i *Inspector) settle(ctx context.Context, id, outcome string, action func(context.Context, *sqldb.Session) (bool, error)) error {
	if err := i.check(id); err != nil {
		return err
	}
	db := i.log.host.DB()
	err := db.Transact(ctx, func(session *sqldb.Session) error {
		if err := (records{db: db, session: session}).lock(id); err != nil {
			return err
		}
		found, err := action(ctx, session)
		if err == nil && !found {
			return errNoRecord(id)
		}
		return cmp.Or(db.Contention(err), err)
	})
	if sqldb.KindOf(err).InDoubt() {
		return fmt.Errorf("%w: %s", errs.ErrUnknownOutcome, optin.ErrorText(err))
	}
	if err == nil {
		i.log.host.Warn("dblock: an operator has settled an undo record", "id", id, "outcome", outcome)
	}
	return err
}

func (i *Inspector) check(id string) error {
	return cmp.Or(check.Name("undo record's id", id), i.log.host.Err())
}

func errNoRecord(id string) error {
	return fmt.Errorf("%w: there is no undo record %.100q", errs.ErrNotFound, id)
}
