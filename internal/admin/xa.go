package admin

import (
	"context"
	"database/sql"
	"time"

	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/xa"
)

// Branches is the operator's view of the xa branches that are in doubt: prepared, and neither committed nor rolled back.
// Unlike a coordinator, it recovers nothing in the background.
type Branches struct{ inspector *xa.Inspector }

// Branches opens the view of these participants, each of which has the name that the application gives it.
// It gives a [MissingTablesError] if the store's database has no tables for xa.
func (a *Admin) Branches(ctx context.Context, participants map[string]*sql.DB) (Branches, error) {
	inspector, err := xa.Inspect(optin.OnlyLooking(ctx), a.store, participants)
	if err != nil {
		return Branches{}, openError(migrations.XA, err)
	}
	return Branches{inspector: inspector}, nil
}

// InDoubt lists the branches, oldest first. If a participant cannot be read, the others' branches come with the error.
func (b Branches) InDoubt(ctx context.Context) ([]xa.Doubt, error) { return b.inspector.InDoubt(ctx) }

// Recover is [xa.Inspector.Recover].
func (b Branches) Recover(ctx context.Context) (int, error) { return b.inspector.Recover(ctx) }

// Adopt is [xa.Inspector.Adopt].
func (b Branches) Adopt(ctx context.Context) error { return b.inspector.Adopt(ctx) }

// A BranchLister lists branches in doubt, oldest first. [Branches] and [xa.Coordinator] both do.
type BranchLister interface {
	InDoubt(ctx context.Context) ([]xa.Doubt, error)
}

// A BranchCount sums up the branches in doubt.
type BranchCount struct {
	InDoubt int
	// OldestAge is zero if no branch is in doubt.
	OldestAge time.Duration
}

// CountBranches counts the branches in doubt. If there is an error, the count covers only the participants that could be read.
func CountBranches(ctx context.Context, lister BranchLister) (BranchCount, error) {
	doubts, err := lister.InDoubt(ctx)
	if len(doubts) == 0 {
		return BranchCount{}, err
	}
	return BranchCount{InDoubt: len(doubts), OldestAge: doubts[0].Age}, err
}
