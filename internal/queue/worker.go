package queue

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// drainTimeout is how long a worker that has stopped goes on trying to record a result.
const drainTimeout = 2 * time.Second

// A worker serves one queue. Its loop does the I/O, and leaves every decision to its scheduler.
type worker struct {
	client *Client
	config Config
	pacer  loop.Pacer

	scheduler *scheduler
	pool      *workerPool
	inbox     *inbox
	watch     *Watch

	// slowCalls and slowBytes count the calls that only wait for their receivers.
	slowCalls atomic.Int64
	slowBytes atomic.Int64
	ended     atomic.Bool
}

// A session is a worker's time under one lease.
type session struct {
	// ctx ends with the worker's context, or with the lease.
	ctx        context.Context
	workerLock *dblock.Lock
	holder     int64
}

// Work serves a queue until ctx ends, the store stops, or an error comes that will not pass. It returns once every call has returned.
func (c *Client) Work(ctx context.Context, config Config) error {
	leave, err := c.Host.BeginUserWork()
	if err != nil {
		return err
	}
	defer leave()

	w := c.newWorker(config)
	w.inbox.notify(nil)
	defer w.inbox.close()
	defer w.end()

	if err := w.prepare(ctx); err != nil {
		return err
	}
	w.watch = c.watchQueue(config.Queue, w.inbox.notify)
	defer w.watch.Close()
	return w.runSessions(ctx)
}

func (c *Client) newWorker(config Config) *worker {
	w := &worker{client: c, config: config, pacer: c.Host.Pacer()}
	w.inbox = newInbox(w.pacer.Underway)
	w.pool = &workerPool{config: config, pacer: w.pacer, callEnded: w.inbox.wake}
	w.scheduler = &scheduler{
		policy:       config.Policy,
		limits:       config.Limits,
		timeout:      config.Timeout,
		ttl:          cmp.Or(config.TTL, c.Host.TTL()),
		reserveTrial: w.reserveTrial,
		held:         map[*Job]struct{}{},
	}
	return w
}

func (w *worker) end() {
	w.ended.Store(true)
	w.releaseTrial()
}

func (w *worker) reserveTrial() bool {
	w.client.trialWorker.CompareAndSwap(nil, w)
	if w.ended.Load() { // the caller is an exchange that has timed out, and has outlived its worker
		w.releaseTrial()
	}
	return w.client.trialWorker.Load() == w
}

func (w *worker) releaseTrial() {
	w.client.trialWorker.CompareAndSwap(w, nil)
}

func (w *worker) prepare(ctx context.Context) error {
	if w.config.Prepare == nil {
		return nil
	}
	backoff := loop.OutageBackoff()
	for {
		failure := w.config.Prepare(ctx)
		if failure == nil {
			return nil
		}
		if err := w.pacer.BackOff(ctx, &backoff, w.config.Name, failure); err != nil {
			return err
		}
	}
}

// runSessions takes a lease and serves under it. If the lease is lost, it takes a new one, with a new number.
func (w *worker) runSessions(ctx context.Context) error {
	backoff := loop.OutageBackoff()
	for {
		granted := false
		var stopped error
		failure := w.client.Leases.Hold(ctx, w.config.TTL, func(leaseCtx context.Context, lease *dblock.Lock, holder int64) {
			granted = true
			stopped = w.serve(ctx, session{ctx: leaseCtx, workerLock: lease, holder: holder})
			if stopped != nil {
				// The lease is kept until the results are recorded, or the rows would look like those of a crash.
				w.drain(ctx)
			}
		})
		if stopped != nil {
			return stopped
		}
		if granted {
			backoff = loop.OutageBackoff()
			continue
		}

		if err := w.pacer.BackOff(ctx, &backoff, w.config.Name, failure); err != nil {
			// Calls that began under the last lease may still be running.
			w.scheduler.beginSession(0, time.Now())
			w.drain(ctx)
			return err
		}
	}
}

// serve is the worker's loop. It returns nil if the lease is lost, and otherwise the reason to stop.
func (w *worker) serve(ctx context.Context, s session) error {
	// A shutdown ends the claiming, but not the calls that are under way.
	serving, cancel := async.Until(s.ctx, w.pacer.Stopping)
	defer cancel()
	timer := time.NewTimer(forever)
	defer timer.Stop()
	backoff := loop.OutageBackoff()

	w.scheduler.beginSession(s.holder, time.Now())
	wokenUp := w.pacer.Wakeups.Next()
	// The session's own Err has the lease look at the clock, so it is right even when a timer is late.
	for serving.Err() == nil && s.ctx.Err() == nil {
		// The channel is kept until it has been closed, so that a wake-up during an exchange is not missed.
		select {
		case <-wokenUp:
			wokenUp = w.pacer.Wakeups.Next()
			w.scheduler.endRest()
		default:
		}

		seen := w.observe(time.Now().Add(-longestPrefetch))
		seen.news = w.inbox.take()
		next := w.scheduler.observe(seen)
		if w.scheduler.trial.job == nil {
			w.releaseTrial()
		}

		if next.reason == noReason {
			if len(w.scheduler.held) == 0 {
				w.inbox.markIdle()
			}
			timer.Reset(next.wait)
			select {
			case <-w.inbox.wakeups:
			case <-timer.C:
			case <-serving.Done():
			case <-wokenUp:
			}
			continue
		}

		jobs, failure := w.exchange(serving, next.request)
		w.start(s, jobs, next.request)
		if failure == nil {
			backoff = loop.OutageBackoff()
		} else if serving.Err() != nil {
			break
		} else if err := w.pacer.BackOff(ctx, &backoff, w.config.Name, failure); err != nil {
			return err
		}
		supplied := w.scheduler.supply == mayHaveRows
		w.watch.supplied.Store(supplied)
		hadWork := len(jobs) > 0 || next.reason == jobsEnded
		if hadWork && !supplied {
			w.watch.Expect(BusyPoll)
		}
	}
	return w.pacer.Halted(ctx)
}

// observe collects what the calls have done. The calls that were claimed before staleBefore, and have not started, are given up.
func (w *worker) observe(staleBefore time.Time) observation {
	trialWorker := w.client.trialWorker.Load()
	return observation{
		poolStatus:     w.pool.collect(staleBefore),
		slowCalls:      int(w.slowCalls.Load()),
		slowBytes:      w.slowBytes.Load(),
		trialElsewhere: trialWorker != nil && trialWorker != w,
		now:            time.Now(),
	}
}

// exchange runs one queue transaction. It records the results of finished jobs, and returns the jobs that it has claimed.
func (w *worker) exchange(ctx context.Context, req request) ([]*Job, error) {
	queues := w.client.Store
	req.floors = w.client.floors.of(w.config.Queue)
	req.rate = w.config.Rate
	answer, err := store.WithQueueLock(ctx, queues, w.config.Queue, req.lockMode(), func(tx store.Tx) (reply, error) {
		answer, err := runThrottled(tx, queues.Tables, req)
		if err != nil || w.config.Log == nil {
			return answer, err
		}
		return answer, w.config.Log(tx, attemptsAmong(answer.recorded))
	})
	if err != nil {
		w.client.floors.forgetKeys() // another server may have taken over, which lacks the last commits
		w.scheduler.exchangeFailed(time.Now())
		return nil, err
	}
	req.floors.learn(answer.front, answer.heads, time.Now())
	w.scheduler.exchanged(req, answer, time.Now())
	w.report(answer.recorded)
	return answer.jobs, nil
}

// start hands claimed jobs to the pool.
func (w *worker) start(s session, jobs []*Job, req request) {
	for _, job := range jobs {
		job.worker = w
		job.workerLock = s.workerLock
	}
	var calls []call
	for _, batch := range packCalls(jobs, req.callSize, req.retrySize) {
		calls = append(calls, call{jobs: batch, ctx: s.ctx, claimedAt: time.Now()})
	}
	w.pool.add(calls)
}

// drain releases the jobs that have not started, waits for those that have, and records them all.
// A row whose result it cannot record is later recovered, as after a crash.
func (w *worker) drain(ctx context.Context) {
	ctx = context.WithoutCancel(ctx)
	giveUpAt := time.Now().Add(drainTimeout)
	for {
		seen := w.observe(time.Now().Add(forever))
		if len(seen.finished) > 0 {
			giveUpAt = seen.now.Add(drainTimeout)
		}
		req := w.scheduler.observeStopped(seen)
		if w.scheduler.trial.job == nil {
			w.releaseTrial()
		}

		if !w.scheduler.owesWrites() || !seen.now.Before(giveUpAt) {
			if seen.activeCalls == 0 {
				return
			}
			<-w.inbox.wakeups
			continue
		}

		bounded, cancel := context.WithDeadline(ctx, giveUpAt)
		_, err := w.exchange(bounded, req)
		cancel()
		if sqldb.IsBadSetup(err) {
			giveUpAt = time.Time{}
		} else if w.scheduler.owesWrites() {
			time.Sleep(recheckAfter)
		}
	}
}
