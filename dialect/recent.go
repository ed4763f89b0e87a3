package dialect

import (
	"sync"
	"time"

	"github.com/dblock/dblock/internal/storage"
)

// recent remembers some names whose key rows the reaper is unlikely to have had. It
// is only a hint: a name that is wrongly in it costs a refusal and another try.
type recent struct {
	mu    sync.Mutex
	added map[storage.Name]time.Time
}

const mostRecent = 256

func (r *recent) add(name storage.Name) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.added == nil || len(r.added) == mostRecent {
		r.added = map[storage.Name]time.Time{}
	}
	r.added[name] = time.Now()
}

// take reports whether the name is remembered, and forgets it.
func (r *recent) take(name storage.Name) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	added, ok := r.added[name]
	delete(r.added, name)
	return ok && time.Since(added) < storage.Grace/2
}
