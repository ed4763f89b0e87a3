package lane

import (
	"context"
	"errors"
	"time"

	"github.com/dblock/dblock/internal/storage"
)

// Carry is Submit, except that an idle lane runs the call on this goroutine, which
// saves waking another. Nothing can leave a straggler behind here, so run must be
// known to heed its context. That ends soon after ctx does, or with the call's timeout.
func (l *Lane[Q, R]) Carry(ctx context.Context, c *Call[Q, R]) {
	l.mu.Lock()
	l.queue = append(l.queue, c)
	if len(l.queue) > 1 || len(l.started) > 0 {
		l.dispatch()
		l.mu.Unlock()
		return
	}
	group, sent := l.next()
	l.tasks.Add()
	l.mu.Unlock()

	var results []R
	err := errPanicked // the caller may recover, and go on using the lane
	defer func() {
		if group, sent := l.answer(group, sent, results, err); group != nil {
			l.tasks.spawn(func() { l.work(group, sent) })
		} else {
			l.tasks.Done()
		}
	}()
	bounded := l.deadlines.Within(c.Timeout)
	if ctx.Done() != nil {
		var cancel context.CancelFunc
		bounded, cancel = context.WithCancel(bounded)
		defer cancel()
		// A statement that is cut short may still apply, so it gets a moment to finish.
		defer context.AfterFunc(ctx, func() { time.AfterFunc(storage.Straggle, cancel) })()
	}
	results, err = l.ask(bounded, []Q{c.Request}, c.Timeout)
}

var errPanicked = storage.Mark(storage.Unknown, errors.New("the driver panicked"))
