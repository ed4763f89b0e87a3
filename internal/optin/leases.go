package optin

import (
	"context"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/dblock/dblock"
)

// WorkerLeases are the locks by which one package's workers show that they are alive.
// Each lock has a random number, its holder, with which the worker marks its work.
type WorkerLeases struct {
	Host Host
	// Name is that of the locks' namespace.
	Name string

	// ours is the set of holders whose locks are held through this value.
	ours sync.Map
}

func (w *WorkerLeases) lockPrefix() string { return w.Name + " worker " }

func (w *WorkerLeases) lockName(holder int64) string {
	return w.lockPrefix() + strconv.FormatInt(holder, 10)
}

// Hold takes a lock with a new number, and calls fn under it. fn's context ends with ctx or with the lock.
// No worker uses a number twice, so a holder that has gone stays gone. A ttl of 0 is the store's.
func (w *WorkerLeases) Hold(ctx context.Context, ttl time.Duration, fn func(ctx context.Context, lock *dblock.Lock, holder int64)) error {
	holder := 1 + rand.Int64N(math.MaxInt64)
	var opts []dblock.LockOption
	if ttl > 0 {
		opts = append(opts, dblock.TTL(ttl))
	}
	return w.Host.Namespace(w.Name).DoAsWorker(ctx, w.lockName(holder), func(ctx context.Context, lock *dblock.Lock) error {
		w.ours.Store(holder, nil)
		defer w.ours.Delete(holder)
		fn(ctx, lock, holder)
		return nil
	}, opts...)
}

// Ours reports whether a holder's lock is held through w.
func (w *WorkerLeases) Ours(holder int64) bool {
	_, ours := w.ours.Load(holder)
	return ours
}

// Owners returns the owner of each holder whose lock is live.
func (w *WorkerLeases) Owners(ctx context.Context) (map[int64]string, error) {
	claims, err := w.Host.Namespace(w.Name).List(ctx, "")
	if err != nil {
		return nil, err
	}
	owners := make(map[int64]string, len(claims))
	for _, claim := range claims {
		number := strings.TrimPrefix(claim.Name, w.lockPrefix())
		holder, err := strconv.ParseInt(number, 10, 64)
		if err == nil {
			owners[holder] = claim.Owner
		}
	}
	return owners, nil
}

// Gone returns those of the holders whose locks have ended.
func (w *WorkerLeases) Gone(ctx context.Context, holders []int64) ([]int64, error) {
	var others []int64
	for _, holder := range holders {
		if !w.Ours(holder) {
			others = append(others, holder)
		}
	}
	if len(others) == 0 {
		return nil, nil
	}

	live, err := w.Owners(ctx)
	if err != nil {
		return nil, err
	}
	var gone []int64
	for _, holder := range others {
		_, seemsLive := live[holder]
		if !seemsLive && w.confirmGone(ctx, holder) {
			gone = append(gone, holder)
		}
	}
	return gone, nil
}

// confirmGone takes a holder's lock for a moment. A read alone would not do, since it can miss a renewal
// that is about to commit. If anything stands in the way it reports false, and the caller's next look tries again.
func (w *WorkerLeases) confirmGone(ctx context.Context, holder int64) bool {
	taken := false
	_ = w.Host.Namespace(w.Name).Do(ctx, w.lockName(holder), func(context.Context, *dblock.Lock) error {
		taken = true
		return nil
	}, dblock.MaxWait(0), dblock.TTL(time.Second))
	return taken
}
