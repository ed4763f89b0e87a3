package queue

import (
	"cmp"
	"errors"

	"github.com/dblock/dblock"
)

var errCrashed = errors.New(crashText)

// report tells the observers how each attempt ended. It logs each death, and one of a turn's other failures for each topic or endpoint.
func (w *Worker) report(settled []settlement) {
	if w.Event == nil {
		return
	}
	logged := map[string]bool{}
	for _, s := range settled {
		if s.change == nil || !s.started && s.Ending != Crashed {
			continue
		}
		e := w.Event(s.job)
		e.Attempt, e.Duration, e.Err = int(s.job.Attempts), s.took, s.Err
		if !s.stray {
			e.Lag = s.job.Now.Sub(s.job.Due)
		}
		if s.Ending == Crashed {
			e.Err = cmp.Or(e.Err, errCrashed)
		}
		switch {
		case s.change.state == Done:
			e.State, e.Err = dblock.RunSucceeded, nil
		case s.change.state == Dead:
			e.State = dblock.RunFailed
			w.warn("dblock: a message is dead", e, "attempts", e.Attempt, "error", s.change.failure)
		case s.Ending == Failed:
			e.State = dblock.RunRetrying
		default:
			e.State = dblock.RunInterrupted
		}
		// A handler that ignores a failed Complete has a bug, which is worth a warning even if a stop excuses the attempt.
		failed := e.State == dblock.RunRetrying || e.State == dblock.RunInterrupted && errors.Is(e.Err, errUncommitted)
		if failed && !logged[e.Name] {
			logged[e.Name] = true
			w.warn("dblock: a delivery failed, and will be tried again", e, "attempt", e.Attempt, "error", Describe(e.Err))
		}
		w.Engine.Host.Emit(e)
	}
}

// warn logs what happened in an attempt. One worker serves every endpoint, so its own name does not say which has failed.
func (w *Worker) warn(message string, e dblock.Event, details ...any) {
	args := []any{"name", w.Name}
	if e.Kind == dblock.EventNotice {
		args = append(args, "endpoint", e.Name)
	}
	args = append(args, "id", e.Run)
	w.pacer.Warn(message, append(args, details...)...)
}
