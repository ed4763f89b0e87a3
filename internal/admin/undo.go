package admin

import (
	"context"

	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/undo"
)

// Undo opens the view of the undo records. It gives a [MissingTablesError] if the database has no table for them.
func (a *Admin) Undo(ctx context.Context) (*undo.Inspector, error) {
	inspector, err := undo.Inspect(optin.OnlyLooking(ctx), a.store)
	if err != nil {
		return nil, openError(migrations.Undo, err)
	}
	return inspector, nil
}
