package lease

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/storage"
)

// Resume returns a lease on a manual claim that holds, and that any process may have made. The caller must call Start.
func (c *Client) Resume(ctx context.Context, name, token string) (*Lease, error) {
	readSent := time.Now()
	rows, err := c.listClaims(ctx, name)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(rows, func(row storage.Row) bool { return row.Token == token && row.State == storage.Holding })
	if i < 0 {
		return nil, fmt.Errorf("%w: no holder has this token", errs.ErrLost)
	}
	row := rows[i]
	if !row.Manual {
		return nil, errs.Invalid("only a lock taken with NoRenew can be resumed")
	}

	// A lease counts from when its last extension was sent. This process did not send it, so that time is worked
	// out from how much of the TTL the row has used. A minimum hold can leave the row with more than a whole TTL.
	used := max(row.TTL-row.Expires.Sub(row.Now), 0)
	return c.newLease(row.Ref, row.Terms, row.Fence, readSent.Add(-used), row.Expires), nil
}
