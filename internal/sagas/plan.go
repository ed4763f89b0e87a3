package sagas

import (
	"cmp"
	"time"

	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
	"github.com/dblock/dblock/internal/sqldb"
)

// plan returns the row that is to follow a finished call, or if that is nil, to follow the row as it is.
// The result is still running if a call is to come next, and otherwise gives the saga up. plan does no I/O.
func (d *driver) plan(call *finishedCall, now sqldb.Time) sagastore.Record {
	next := d.row
	next.Version++
	next.Obstacle = ""
	world := d.world(now)

	if call != nil {
		next.Progress = call.from.After(call.Result, d.codeOf(call.from).Retry, now)
		next.Header = next.Survived()
		if call.Outcome == progress.Succeeded {
			next.StateJSON = call.stateJSON
		}
	} else {
		if err := d.checkCode(); err != nil {
			return leaveToOthers(next, err, now)
		}
		next.Progress.Steps = d.withAwaitTimeouts(d.row)
		if d.crash != nil {
			next.Progress = next.Progress.AfterCrash(*d.crash, world)
		}
	}

	var move progress.Move
	next.Progress, move = next.Progress.Next(world)
	next.Blocked = 0
	if move.Call && d.pacer.Halted(d.leaseCtx) == nil {
		return next.Calling(now, d.codeOf(next.Progress).Timeout)
	}

	next.Header = next.Survived()
	switch {
	case move.Call: // the driver is stopping, so the call is left to another
		next.Header = next.ReadyAt(now)
	case next.Progress.Over():
		next.Header = next.Finished()
		next.Expires = now.Add(d.def.KeepFor)
	case move.Until == 0:
		next.Header = next.Parked()
	default:
		next.Header = next.ReadyAt(move.Until)
	}
	return next
}

func (d *driver) world(now sqldb.Time) progress.World {
	return progress.World{
		Now:            now,
		Started:        d.row.Started,
		AbortRequested: d.row.AbortRequested,
		Signalled: func(step string) bool {
			_, came := d.signals[step]
			return came
		},
		AwaitTimeout: d.awaitTimeout,
	}
}

// checkCode says why this process cannot drive the saga, if it cannot. It needs to look only once.
func (d *driver) checkCode() error {
	if d.codeFits {
		return nil
	}
	err := d.obstacleTo(d.row)
	d.codeFits = err == nil
	return err
}

// leaveToOthers returns the row of a saga that this process cannot drive. The saga is offered again soon, and then
// less and less often. Its count of crashes stays, since the process that can drive it must still learn of them.
func leaveToOthers(row sagastore.Record, obstacle error, now sqldb.Time) sagastore.Record {
	const shortestDelay, longestDelay = 100 * time.Millisecond, time.Minute
	row.Obstacle = optin.ErrorText(obstacle)
	row.Blocked = min(cmp.Or(row.Blocked, now), now)
	delay := min(max(now.Sub(row.Blocked)/8, shortestDelay), longestDelay)
	row.Header = row.ReadyAt(now.Add(delay))
	return row
}
