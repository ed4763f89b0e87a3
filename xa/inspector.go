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
	"github.com/dblock/dblock/internal/sqldb"
)

// An Inspector is for operators' tools. It begins no transaction, and unlike a [Coordinator] it ends no branch unless it is asked to.
type Inspector struct{ coordinator *Coordinator }

// Inspect returns an inspector for databases, which are given as to [Open]. Apart from creating the store's tables if need be, it only reads.
//
// A database that cannot be reached is left out, and each listing then comes with its error.
func Inspect(ctx context.Context, store *dblock.Store, databases map[string]*sql.DB) (*Inspector, error) {
	c, err := newCoordinator(ctx, store, databases, nil)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(databases)) {
		err := c.enrol(ctx, name, databases[name])
		if errors.Is(err, errs.ErrInvalid) {
			c.closeParticipants()
			return nil, err
		}
		c.unreached = errors.Join(c.unreached, err)
	}
	for _, p := range c.participants {
		c.unreached = errors.Join(c.unreached, c.blindSpot(p))
	}
	context.AfterFunc(c.host.Stopping(), c.closeParticipants)
	return &Inspector{c}, nil
}

// blindSpot gives an error if p's user cannot list branches, although some coordinator prepares them there. The store's own database needs no such grant otherwise.
func (c *Coordinator) blindSpot(p *participant) error {
	if p.listable || p.engine != sqldb.MySQL {
		return nil
	}
	databases := slices.Collect(maps.Values(c.registry.last.Load().databases))
	if !slices.Contains(databases, digest(p.db.Prefix.Schema())) {
		return nil
	}
	return fmt.Errorf("%s: %w", p.name, errCannotList)
}

// InDoubt is [Coordinator.InDoubt]. It only reads.
func (i *Inspector) InDoubt(ctx context.Context) ([]Doubt, error) { return i.coordinator.InDoubt(ctx) }

// Recover is [Coordinator.Recover].
func (i *Inspector) Recover(ctx context.Context) (int, error) { return i.coordinator.Recover(ctx) }

// Adopt says that the store's tables were moved here, rather than copied. The store's coordinators then end the
// branches that it made before the move. Call it only if no process uses the old tables, and these have their last commit.
func (i *Inspector) Adopt(ctx context.Context) error {
	if err := i.coordinator.host.Err(); err != nil {
		return err
	}
	return errs.Wrap(i.coordinator.registry.adopt(ctx), "adopting the branches")
}
