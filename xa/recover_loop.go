package xa

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/sqldb"
)

const (
	// recoveryInterval is the time between two passes of recovery, unless the TTL is short.
	recoveryInterval = time.Second
	// connectionCloseDelay is how long a server is given to close a connection that was dropped here. If a statement ends
	// the connection's branch meanwhile, MariaDB may acknowledge that statement and yet keep the rows locked until a restart.
	connectionCloseDelay = 100 * time.Millisecond
	// lastFlushTimeout limits the deletion of finished decisions when the store stops.
	lastFlushTimeout = time.Second
)

// startRecovery starts the goroutine that runs recovery until the store stops, and then closes the participants.
func (c *Coordinator) startRecovery(ctx context.Context) error {
	leave, err := c.host.BeginUserWork()
	if err != nil {
		return err
	}

	// The connections are reserved from the start, because a pool fills
	// as soon as a dead coordinator's branch has locked a row that requests want.
	releases := []func(){c.host.DB().ReserveConn(ctx)}
	for _, p := range c.participants {
		releases = append(releases, p.db.ReserveConn(ctx))
	}

	go func() {
		defer leave()
		c.recoverUntilStopped()
		for _, release := range releases {
			release()
		}
		c.closeParticipants()
	}()
	return nil
}

// recoverUntilStopped runs a pass of recovery at each interval, and soon after a transaction has left a branch to recovery.
// During a shutdown it goes on for as long as transactions are under way, because those may be waiting for a branch in doubt.
func (c *Coordinator) recoverUntilStopped() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	context.AfterFunc(c.host.Stopping(), func() {
		<-c.calls.Idle()
		stop()
	})

	interval := min(c.ttl()/4, recoveryInterval)
	lastPassFailed := false
	needed := c.recoveryNeeded.Next()
	for {
		select {
		case <-time.After(interval):
		case <-needed:
			async.Sleep(ctx, connectionCloseDelay)
		case <-ctx.Done():
		}
		if ctx.Err() != nil || c.host.Err() != nil {
			break
		}

		// Subscribing before the pass means that a branch which is left during the pass causes another.
		needed = c.recoveryNeeded.Next()
		err := c.recoverInBackground(ctx)

		startedFailing := err != nil && !lastPassFailed
		if startedFailing && !c.isStopping() {
			c.host.Warn("dblock: recovery failed, and will be tried again", "error", err)
		}
		lastPassFailed = err != nil
	}

	flushCtx, cancel := context.WithTimeout(sqldb.Brief(context.Background()), lastFlushTimeout)
	defer cancel()
	_ = c.decisions.flushDeletes(flushCtx) // Another process's recovery deletes whatever is left.
}

// recoverInBackground makes one pass of recovery, which ends with ctx.
func (c *Coordinator) recoverInBackground(ctx context.Context) error {
	// Recovery takes locks, and during a shutdown only work that is under way may do that.
	// The pass then acts for any one of the active transactions, by using the values of that transaction's context.
	values := context.Background()
	if c.isStopping() {
		for _, active := range c.active.Range {
			values = context.WithoutCancel(active.(*Tx).lockCtx)
		}
	}

	passCtx, cancel := async.Until(values, ctx)
	defer cancel()
	_, err := c.recoverOnce(passCtx)
	return err
}

func (c *Coordinator) isStopping() bool { return c.host.Stopping().Err() != nil }
