package dashboard

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/xa"
)

// reopenAfter is the least time between two openings of the view of branches.
const reopenAfter = time.Minute

// A branchView is kept between requests, since each one that is opened stays in memory until the store closes.
type branchView struct {
	admin.Branches
	opened time.Time
}

func (h *handler) openBranches(ctx context.Context) (*branchView, error) {
	if view := h.branches.Load(); view != nil {
		return view, nil
	}
	branches, err := h.admin.Branches(ctx, h.xaDatabases)
	if err != nil {
		return nil, err
	}
	view := &branchView{Branches: branches, opened: time.Now()}
	h.branches.Store(view)
	return view, nil
}

// inDoubt returns no branches if the dashboard has not been given their databases.
func (h *handler) inDoubt(ctx context.Context) ([]xa.Doubt, error) {
	if h.xaDatabases == nil {
		return nil, nil
	}
	// A database that hangs must leave time for the rest of the page.
	ctx, cancel := context.WithTimeout(ctx, pageTimeout/2)
	defer cancel()
	view, err := h.openBranches(ctx)
	if err != nil {
		return nil, err
	}

	doubts, err := view.InDoubt(ctx)
	if err != nil && time.Since(view.opened) > reopenAfter { // a view leaves out for good any database that was down when it opened
		h.branches.CompareAndSwap(view, nil)
	}
	return doubts, err
}
