// Package undo gives a saga steps whose compensation nobody has to write.
//
// Such a step writes rows through a [Tx], which records what each row had before. If the saga rolls back, those values are
// restored. The record commits with the step's own writes, and is dropped when the step is confirmed or undone.
//
// Until then the rows are claimed, so no other saga can write them. [Tx.Add] shares its claim with other
// additions, so any number of open sagas can use one counter. Code outside sagas is not kept out, but an undo
// never overwrites a value that such code has changed. The saga is stuck instead, until an operator has decided:
// see [Inspect]. Only values are compared, so a write that leaves the step's own value in place goes unnoticed.
//
// Readers see a step's writes before its saga has ended. Only writes through the Tx are undone, so a call of another
// system belongs in a step of its own.
package undo

import (
	"context"
	"database/sql"
	"slices"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sagas"
	"github.com/dblock/dblock/internal/tables"
	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
)

// A Log keeps the records of open steps in a store's database, which must also have the tables that the steps write.
// It is safe for concurrent use, and ends with the store.
type Log struct {
	host    optin.Host
	catalog *tables.Catalog
	// triggersAllowed has the names of tables, as the user gave them.
	triggersAllowed []string
}

// An Option shapes [Open].
type Option interface{ apply(*Log) error }

type option func(*Log) error

func (o option) apply(l *Log) error { return o(l) }

// AllowTriggers lets steps write to these tables although they have triggers. Each is a table's name, with or without its schema.
//
// The triggers also fire when a write is undone, and what they do to other rows or tables is not recorded. A column that only
// a trigger changes, such as the time of the last update, causes no conflict.
func AllowTriggers(tables ...string) Option {
	tables = slices.Clone(tables)
	return option(func(l *Log) error {
		for _, table := range tables {
			if err := check.Name("table's name", table); err != nil {
				return err
			}
		}
		l.triggersAllowed = append(l.triggersAllowed, tables...)
		return nil
	})
}

// Open returns a log on the store's database. It creates or upgrades its table
// if that is needed, and under [dblock.WithoutMigrations] gives [dblock.ErrSchema] instead.
func Open(ctx context.Context, store *dblock.Store, opts ...Option) (*Log, error) {
	l := &Log{}
	if err := check.Options(opts, l, Option.apply); err != nil {
		return nil, err
	}
	var err error
	l.host, err = optin.Open(ctx, store, migrations.Undo)
	if err != nil {
		return nil, err
	}
	l.catalog = tables.NewCatalog(l.host.DB())
	return l, nil
}

func (l *Log) allowsTriggers(table *tables.Table) bool {
	return slices.Contains(l.triggersAllowed, table.Name.Table) || slices.Contains(l.triggersAllowed, table.Name.String())
}

// Step returns a Local step whose Do is fn, for a saga in the log's own database. The step has an Undo and a Confirm, which must stay.
// Its other fields are the caller's to set. A bad argument is reported by [saga.Open].
//
// fn must write only through its [Tx]. The field Tx of its Call is nil, since a write through that would not be undone.
func Step[S any](log *Log, name string, fn func(context.Context, *saga.Call[S], *Tx) error) saga.Step[S] {
	if log == nil || fn == nil {
		return saga.Step[S]{Name: name, Err: errs.Invalid("undo.Step needs a log and a function")}
	}
	step := saga.Step[S]{
		Name:  name,
		Local: true,
		Do: func(ctx context.Context, call *saga.Call[S]) error {
			tx := call.Tx
			call.Tx = nil
			owner := owner{id: recordID("", call.Key), saga: call.Saga, sagaID: call.ID, step: name}
			return log.record(ctx, tx, owner, func(t *Tx) error { return fn(ctx, call, t) })
		},
		Undo: func(ctx context.Context, call *saga.Call[S]) error {
			return log.undo(ctx, call.Tx, recordID("", call.Key))
		},
		Confirm: func(ctx context.Context, call *saga.Call[S]) error {
			return log.drop(ctx, call.Tx, recordID("", call.Key))
		},
	}
	sagas.MarkGenerated(&step)
	return step
}

// Participant returns a participant whose Do is fn, for [sagahttp.Handler] on the log's store. The saga may be in any other database.
func Participant[In, Out any](log *Log, fn func(context.Context, *Tx, In) (Out, error)) sagahttp.Participant[In, Out] {
	if log == nil || fn == nil {
		return sagahttp.Participant[In, Out]{} // Handler refuses a participant that has no Do
	}
	return sagahttp.Participant[In, Out]{
		Do: func(ctx context.Context, tx *sql.Tx, in In) (out Out, err error) {
			err = log.record(ctx, tx, ownerIn(ctx), func(t *Tx) (err error) {
				out, err = fn(ctx, t, in)
				return err
			})
			return out, err
		},
		Undo: func(ctx context.Context, tx *sql.Tx, _ In, _ Out) error {
			return log.undo(ctx, tx, ownerIn(ctx).id)
		},
		Confirm: func(ctx context.Context, tx *sql.Tx, _ In, _ Out) error {
			return log.drop(ctx, tx, ownerIn(ctx).id)
		},
	}
}

// ownerIn returns the owner of the record for the request that a participant is serving.
func ownerIn(ctx context.Context) owner {
	call := optin.StepCallIn(ctx)
	return owner{id: recordID(call.Step, call.Key), saga: call.Saga, sagaID: call.SagaID, step: call.Step}
}

// record runs a step's function, and stores the record of its writes in the same transaction.
func (l *Log) record(ctx context.Context, tx *sql.Tx, o owner, fn func(*Tx) error) error {
	if o.saga == "" || tx == nil {
		return errs.Permanent(errs.Invalid("the function was called neither as a saga's Local step, nor through sagahttp.Handler"))
	}
	t := l.newTx(tx, o)
	if err := t.end(fn(t)); err != nil {
		return err
	}
	if len(t.journal.Writes) == 0 {
		return nil
	}

	records := l.recordsIn(ctx, tx)
	if err := records.insert(o, t.claims.list, t.journal.encode()); err != nil {
		return err
	}
	return t.claims.checkAgain(records)
}

// drop forgets a record, and so frees its rows.
func (l *Log) drop(ctx context.Context, tx *sql.Tx, id string) error {
	_, err := l.recordsIn(ctx, tx).delete(id)
	return err
}
