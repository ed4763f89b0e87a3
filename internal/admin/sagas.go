package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sagas"
	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/saga"
)

// Sagas is the operator's view of all sagas, whatever their definitions.
type Sagas struct{ inspector *saga.Inspector }

// Sagas opens the view. It gives a [MissingTablesError] if the database has no tables for sagas.
func (a *Admin) Sagas(ctx context.Context) (Sagas, error) {
	inspector, err := saga.Inspect(optin.OnlyLooking(ctx), a.store)
	if err != nil {
		return Sagas{}, openError(migrations.Saga, err)
	}
	return SagasOf(inspector), nil
}

// SagasOf returns the view for an inspector that is already open.
func SagasOf(inspector *saga.Inspector) Sagas { return Sagas{inspector: inspector} }

// A Saga is how one saga stands, without its state.
type Saga saga.Info

// Claimed reports whether a process has claimed the saga. If that process has died, Holder is empty.
func (s Saga) Claimed() bool { return !s.Since.IsZero() }

// Ended reports whether the saga has no call left to make.
func (s Saga) Ended() bool { return s.Standing == saga.Done || s.Standing == saga.Aborted }

// Counts returns the exact number of sagas that have not ended, by name and standing.
func (s Sagas) Counts(ctx context.Context) ([]saga.Stats, error) { return s.inspector.Stats(ctx) }

// List returns up to limit sagas of any name, with the stuck ones first. An empty standing stands for all.
func (s Sagas) List(ctx context.Context, standing saga.Standing, limit int) ([]Saga, error) {
	return s.Page(ctx, "", standing, limit)
}

// ListByName is [Sagas.List] for the sagas of one name. An empty list for a mistyped name would look like good news,
// so a name that no saga of any standing has is an [UnknownSagaNameError].
func (s Sagas) ListByName(ctx context.Context, name string, standing saga.Standing, limit int) ([]Saga, error) {
	listed, err := s.Page(ctx, name, standing, limit)
	if err != nil || len(listed) > 0 {
		return listed, err
	}
	return nil, s.checkName(ctx, name)
}

// Page is [saga.Inspector.List].
func (s Sagas) Page(ctx context.Context, name string, standing saga.Standing, limit int, opts ...dblock.ListOption) ([]Saga, error) {
	infos, err := s.inspector.List(ctx, name, standing, limit, opts...)
	return convert(infos, func(info saga.Info) Saga { return Saga(info) }), err
}

// An UnknownSagaNameError says that no saga has this name. It matches [dblock.ErrNotFound].
type UnknownSagaNameError struct {
	Name string
	// InUse has some of the names that sagas do have, in order. It is empty if there are no sagas at all.
	InUse []string
}

func (e UnknownSagaNameError) Error() string {
	if len(e.InUse) == 0 {
		return fmt.Sprintf("%v: no saga has the name %q, or any other", dblock.ErrNotFound, e.Name)
	}
	return fmt.Sprintf("%v: no saga has the name %q: the names in use include %q", dblock.ErrNotFound, e.Name, e.InUse)
}

func (UnknownSagaNameError) Unwrap() error { return dblock.ErrNotFound }

// nameSampleSize is how many sagas are read to find the names that are in use.
const nameSampleSize = 200

// checkName gives an [UnknownSagaNameError] if no saga has the name.
func (s Sagas) checkName(ctx context.Context, name string) error {
	named, err := s.Page(ctx, name, "", 1)
	if err != nil || len(named) > 0 {
		return err
	}

	sample, err := s.List(ctx, "", nameSampleSize)
	if err != nil {
		return err
	}
	names := convert(sample, func(other Saga) string { return other.Name })
	slices.Sort(names)
	return UnknownSagaNameError{Name: name, InUse: slices.Compact(names)}
}

// RetryStuck retries every stuck saga of a name, or of all names, and returns how many. It passes over those that cannot be retried.
func (s Sagas) RetryStuck(ctx context.Context, name string) (int, error) {
	const pageSize = 200
	retried := 0
	for cursor := ""; ; {
		stuck, err := s.Page(ctx, name, saga.Stuck, pageSize, dblock.Cursor(&cursor))
		if err != nil {
			return retried, err
		}
		for _, each := range stuck {
			switch err := s.Retry(ctx, each.Name, each.ID); {
			case err == nil:
				retried++
			case !errors.Is(err, dblock.ErrConflict) && !errors.Is(err, dblock.ErrHeld):
				return retried, err
			}
		}
		if cursor == "" {
			return retried, nil
		}
	}
}

// FindSagas returns the sagas that have an id. An empty name stands for all names.
func (a *Admin) FindSagas(ctx context.Context, name, id string) ([]Saga, error) {
	view, err := a.Sagas(ctx)
	if err != nil {
		return nil, err
	}
	names := []string{name}
	if name == "" {
		if names, err = a.sagaNames(ctx); err != nil {
			return nil, err
		}
	}

	var found []Saga
	for _, name := range names {
		info, _, err := view.inspector.History(ctx, name, id)
		if err == nil {
			found = append(found, Saga(info))
		} else if !errors.Is(err, dblock.ErrNotFound) {
			return nil, err
		}
	}
	return found, nil
}

func (a *Admin) sagaNames(ctx context.Context) ([]string, error) {
	client, err := sagas.Open(optin.OnlyLooking(ctx), a.store)
	if err != nil {
		return nil, err
	}
	names, err := client.Names(ctx)
	slices.Sort(names)
	return names, err
}

// SagaState returns a saga's state as it is stored, which is as JSON.
func (a *Admin) SagaState(ctx context.Context, name, id string) ([]byte, error) {
	client, err := sagas.Open(optin.OnlyLooking(ctx), a.store)
	if err != nil {
		return nil, openError(migrations.Saga, err)
	}
	status, err := client.Summary(ctx, name, id)
	return status.Row.StateJSON, err
}

// A Timeline is one saga, and what has happened to it.
type Timeline struct {
	Saga Saga
	// Steps is a tree, which has the branches.
	Steps []saga.StepInfo
	// History is oldest first.
	History []saga.Entry
}

// Timeline returns one saga's timeline. Like the actions below, it gives [dblock.ErrNotFound] for an unknown saga.
func (s Sagas) Timeline(ctx context.Context, name, id string) (Timeline, error) {
	info, history, err := s.inspector.History(ctx, name, id)
	if err != nil {
		return Timeline{}, err
	}
	steps, err := s.inspector.Steps(ctx, name, id)
	if err != nil {
		return Timeline{}, err
	}
	return Timeline{Saga: Saga(info), Steps: steps, History: history}, nil
}

// Retry is [saga.Inspector.Retry].
func (s Sagas) Retry(ctx context.Context, name, id string) error {
	return s.inspector.Retry(ctx, name, id)
}

// Abort is [saga.Inspector.Abort].
func (s Sagas) Abort(ctx context.Context, name, id string) error {
	return s.inspector.Abort(ctx, name, id)
}

// RetryBranch is [saga.Inspector.RetryBranch].
func (s Sagas) RetryBranch(ctx context.Context, name, id, step, item string) error {
	return s.inspector.RetryBranch(ctx, name, id, step, item)
}

// MarkDone is [saga.Inspector.MarkBranchDone].
func (s Sagas) MarkDone(ctx context.Context, name, id, step, item string, action saga.Action) error {
	return s.inspector.MarkBranchDone(ctx, name, id, step, item, action)
}
