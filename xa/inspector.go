package xa

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/errs"
)

// An Inspector lists and ends prepared branches for an operator's tool. It begins no transaction.
// Unlike a [Coordinator] it runs no recovery in the background, so it ends a branch only when it is asked to.
type Inspector struct{ coordinator *Coordinator }

// Inspect returns an inspector for the databases, which are given as to [Open].
// It creates or upgrades this package's tables as Open does, and writes nothing else.
//
// A database that cannot be reached is left out. [Inspector.InDoubt] and
// [Inspector.Recover] then return that database's error along with their results.
func Inspect(ctx context.Context, store *dblock.Store, databases map[string]*sql.DB) (*Inspector, error) {
	c, err := newCoordinator(ctx, store, databases, nil)
	if err != nil {
		return nil, err
	}

	for _, name := range slices.Sorted(maps.Keys(databases)) {
		err := c.addParticipant(ctx, name, databases[name])
		if errors.Is(err, errs.ErrInvalid) {
			c.closeParticipants()
			return nil, err
		}
		c.unreachable = errors.Join(c.unreachable, err)
	}
	for _, p := range c.participants {
		c.unreachable = errors.Join(c.unreachable, c.checkListsWhatIsPrepared(p))
	}

	context.AfterFunc(c.host.Stopping(), c.closeParticipants)
	return &Inspector{coordinator: c}, nil
}

// checkListsWhatIsPrepared fails if p's user cannot list branches, although some coordinator prepares branches in p's
// database. A registered tag shows that one does. Without that, the store's own database needs no grant for listing.
func (c *Coordinator) checkListsWhatIsPrepared(p *participant) error {
	if p.listable || !p.traits.listsWholeServer {
		return nil
	}
	if !c.registry.lastRead.Load().hasTagIn(p.databaseDigest()) {
		return nil
	}
	return fmt.Errorf("%s: %w", p.name, errCannotList)
}

// InDoubt lists the store's prepared branches, as [Coordinator.InDoubt] does. It writes nothing.
func (i *Inspector) InDoubt(ctx context.Context) ([]Doubt, error) { return i.coordinator.InDoubt(ctx) }

// Recover ends the prepared branches whose coordinators have finished or died, as [Coordinator.Recover] does.
func (i *Inspector) Recover(ctx context.Context) (int, error) { return i.coordinator.Recover(ctx) }

// Adopt declares that the store's tables were moved here, rather than copied. The store's coordinators then end the
// branches that were made before the move. Call Adopt only if no process uses the old tables any more, and the
// tables here have every commit that the old ones had.
func (i *Inspector) Adopt(ctx context.Context) error {
	if err := i.coordinator.host.Err(); err != nil {
		return err
	}
	return errs.Wrap(i.coordinator.registry.adopt(ctx), "adopting the branches")
}
