package sagas

import (
	"cmp"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/roundtrip"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
	"github.com/dblock/dblock/internal/sqldb"
)

// plan returns the row that is to follow some finished calls, and the move to make once that row is stored.
// The row is still running if a call is under way or is to come next, and otherwise gives the saga up.
//
// plan uses no connection. It runs the user's decisions and updates, and marks a call as failed if its updates fail.
func (d *driver) plan(finished []*finishedCall, now sqldb.Time) (sagastore.Record, progress.Move) {
	next := d.row
	next.Version++
	next.Obstacle = ""
	if err := d.checkCode(); err != nil {
		return leaveToOthers(next, err, now), progress.Move{}
	}
	next.Progress.Steps = d.withAwaitTimeouts(d.row)
	if d.crash != nil {
		next.Progress = next.Progress.AfterCrash(*d.crash, d.world(next, nil, now))
	}
	for _, call := range finished {
		next.StateJSON = d.applyChange(call, next.StateJSON)
		next.Progress = next.Progress.After(call.id, call.Result, call.code.Retry, now)
		next.Header = next.Survived()
	}

	running := d.runningBesides(finished)
	var move progress.Move
	next.Progress, move = next.Progress.Next(d.world(next, running, now))
	leftToOthers := len(move.Calls) > 0 && d.pacer.Halted(d.leaseCtx) != nil
	if leftToOthers {
		move.Calls = nil
	}

	next.Blocked = 0
	if len(running) > 0 || len(move.Calls) > 0 {
		return d.withCallTimes(next, running, move.Calls, now), move
	}
	next.Header = next.Survived()
	switch {
	case leftToOthers:
		next.Header = next.ReadyAt(now)
	case next.Progress.Over():
		next.Header = next.Finished()
		next.Expires = now.Add(d.def.KeepFor)
	case move.Until == 0:
		next.Header = next.Parked()
	default:
		next.Header = next.ReadyAt(move.Until)
	}
	return next, move
}

// runningBesides returns the attempts that are under way, as far as the driver knows.
func (d *driver) runningBesides(finished []*finishedCall) []*attempt {
	return slices.DeleteFunc(d.calls.list(), func(a *attempt) bool {
		return slices.ContainsFunc(finished, func(call *finishedCall) bool { return call.attempt == a })
	})
}

// applyChange returns the state that a call leaves. If the change cannot be made, the call becomes one that has failed.
func (d *driver) applyChange(call *finishedCall, stateJSON []byte) []byte {
	if call.Outcome != progress.Succeeded || call.change == nil {
		return stateJSON
	}
	var changed []byte
	var loss *roundtrip.Loss
	err := d.catchPanic(call.code.Name, func() (err error) {
		changed, loss, err = call.change(stateJSON)
		return err
	})
	if err != nil {
		call.Result = progress.Result{Outcome: progress.Failed, Text: optin.ErrorText(err), Permanent: errs.IsPermanent(err)}
		call.err = err
		return stateJSON
	}
	if loss != nil {
		d.warnOfStepLoss(call.code.Name, loss)
	}
	return changed
}

// warnOfStepLoss only logs. The step has had its effect, so a rollback would do more harm than the loss.
func (d *driver) warnOfStepLoss(step string, loss *roundtrip.Loss) {
	if d.warnedOf != nil && *d.warnedOf == loss.Path {
		return
	}
	d.warnedOf = &loss.Path
	d.pacer.Warn(lossWarning, "name", d.def.Name, "id", d.row.ID, "step", step, "error", loss.String())
}

// withCallTimes returns the row with the times of the call that would be the first to count as stuck.
func (d *driver) withCallTimes(row sagastore.Record, running []*attempt, starting []progress.BranchID, now sqldb.Time) sagastore.Record {
	var began, stuckAt sqldb.Time
	var timeout time.Duration
	consider := func(callBegan sqldb.Time, code Step) {
		at := callBegan.Add(sagastore.CallAllowance(code.Timeout))
		if stuckAt == 0 || at < stuckAt {
			began, stuckAt, timeout = callBegan, at, code.Timeout
		}
	}
	for _, a := range running {
		consider(a.began, a.code)
	}
	for _, id := range starting {
		consider(now, d.steps[row.Progress.Steps[id.Step].Name])
	}
	return row.Calling(began, timeout)
}

func (d *driver) world(row sagastore.Record, running []*attempt, now sqldb.Time) progress.World {
	world := progress.World{
		Now:            now,
		Started:        row.Started,
		AbortRequested: row.AbortRequested,
		Signalled: func(step string) bool {
			_, came := d.signals[step]
			return came
		},
		Code: sagaCode{Runner: d.Runner, stored: row.Progress.Steps, stateJSON: row.StateJSON},
	}
	if len(running) > 0 {
		world.Running = make(map[progress.BranchID]bool, len(running))
	}
	for _, a := range running {
		world.Running[a.id] = true
	}
	return world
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
