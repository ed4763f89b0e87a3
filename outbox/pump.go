package outbox

import (
	"context"
	"errors"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
)

// tidyAfter is how soon a store with no consumer of a topic gives out what it has published. Nothing waits
// for that, but it keeps a consumer that starts later from having a long way to go to the newest message.
const tidyAfter = 250 * time.Millisecond

// A pump gives out one topic's messages, on a goroutine that runs while there are any. The box's mutex guards it.
type pump struct {
	consumers int
	watch     *work.Watch // nil with no consumers
	// broken ends with an error that will not pass.
	broken context.Context
	fail   context.CancelCauseFunc
	// armed is set while a run is to come, and again if another must follow the one that is under way.
	armed, running, again bool
}

func (b *Box) pump(topic string) *pump {
	if b.pumps[topic] == nil {
		b.pumps[topic] = &pump{}
	}
	return b.pumps[topic]
}

func (b *Box) dropIfIdle(topic string, p *pump) {
	if p.consumers == 0 && !p.armed && !p.running {
		delete(b.pumps, topic)
	}
}

// follow has a topic's messages given out as soon as they are committed, until leave is called. broken ends if that cannot be done.
func (b *Box) follow(topic string) (broken context.Context, leave func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.pump(topic)
	if p.broken == nil || p.broken.Err() != nil {
		p.broken, p.fail = context.WithCancelCause(context.Background())
	}
	if p.consumers++; p.consumers == 1 {
		p.watch = b.engine.Watch(topicID(topic), true, func([]int64) { b.start(topic, false) })
	}
	return p.broken, func() {
		b.mu.Lock()
		watch := p.watch
		if p.consumers--; p.consumers > 0 {
			watch = nil
		} else {
			p.watch = nil
		}
		b.dropIfIdle(topic, p)
		b.mu.Unlock()
		if watch != nil {
			watch.Close()
		}
	}
}

// published notes messages that have been written, and perhaps committed.
func (b *Box) published(messages []Message, committed bool) {
	for i, m := range messages {
		if i > 0 && m.Topic == messages[i-1].Topic {
			continue
		}
		b.mu.Lock()
		p := b.pump(m.Topic)
		watch := p.watch
		if watch == nil && !p.armed {
			p.armed = true
			time.AfterFunc(tidyAfter, func() { b.start(m.Topic, true) })
		}
		b.mu.Unlock()
		switch {
		case watch != nil && committed:
			b.start(m.Topic, false)
		case watch != nil:
			watch.Expect(work.CommitPoll)
		}
	}
}

// start has the pump run. One that was armed looks first, since the topic may have no groups.
func (b *Box) start(topic string, armed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.pump(topic)
	defer b.dropIfIdle(topic, p)
	if p.armed, p.again = p.armed && !armed, p.running; p.running {
		return
	}
	leave, err := b.engine.Host.Enter()
	if err != nil {
		return
	}
	underway := b.engine.Host.Pacer().Underway
	p.running = true
	underway.Go(func() {
		defer leave()
		for look := armed; b.run(topic, p, look); {
			look = true
		}
	})
}

// run gives out what there is, and reports whether it has been asked for again meanwhile.
func (b *Box) run(topic string, p *pump, look bool) (again bool) {
	ctx := b.engine.Host.Stopping()
	waiting, given, err := true, 0, error(nil)
	if look {
		waiting, err = b.waiting(ctx, topic)
	}
	if waiting && err == nil {
		given, err = b.drain(ctx, topic, nil)
	}
	failed := err != nil && ctx.Err() == nil && !errors.Is(err, work.ErrNoQueue)
	if failed && !sqldb.IsBadSetup(err) {
		b.engine.Host.Warn("dblock: the database failed, and will be tried again", "name", topic, "error", err)
		async.Sleep(ctx, time.Second)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if failed && sqldb.IsBadSetup(err) && p.fail != nil {
		p.fail(errs.Wrap(err, "giving out messages"))
	}
	if given > 0 && p.watch != nil {
		p.watch.Expect(work.BusyPoll)
	}
	again = p.again && ctx.Err() == nil
	p.again, p.running = false, again
	b.dropIfIdle(topic, p)
	return again
}
