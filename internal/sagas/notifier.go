package sagas

import (
	"sync"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/sagas/sagastore"
)

// A changeNotifier wakes the callers who wait for a saga when this process changes it, so that they need not wait for their next read.
// The zero value is ready for use.
type changeNotifier struct {
	mu      sync.Mutex
	awaited map[sagastore.Ref]*awaitedSaga
}

type awaitedSaga struct {
	changes async.Broadcaster
	callers int
}

// subscribe returns the broadcaster of a saga's changes, which works until unsubscribe is called.
func (n *changeNotifier) subscribe(key sagastore.Ref) (changes *async.Broadcaster, unsubscribe func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.awaited == nil {
		n.awaited = map[sagastore.Ref]*awaitedSaga{}
	}
	saga := n.awaited[key]
	if saga == nil {
		saga = &awaitedSaga{}
		n.awaited[key] = saga
	}
	saga.callers++

	return &saga.changes, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		saga.callers--
		if saga.callers == 0 {
			delete(n.awaited, key)
		}
	}
}

func (n *changeNotifier) notify(key sagastore.Ref) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if saga, ok := n.awaited[key]; ok {
		saga.changes.Broadcast()
	}
}
