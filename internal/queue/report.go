package queue

import (
	"cmp"
	"errors"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/queue/store"
)

var errCrashed = errors.New(crashText)

// report tells the observers how each attempt has ended. It logs every dead letter,
// and one of an exchange's other failures for each topic or endpoint.
func (w *worker) report(attempts []recorded) {
	if w.config.Event == nil {
		return
	}
	logged := map[string]bool{}
	for _, attempt := range attempts {
		mayHaveRun := attempt.started || attempt.ending == crashed
		if attempt.change == nil || !mayHaveRun {
			continue
		}
		event := attempt.describe(w.config.Event(attempt.job))

		// A handler that ignores a failed Complete has a bug, which is worth a warning even if a stop excuses the attempt.
		ignoredComplete := event.State == dblock.RunInterrupted && errors.Is(event.Err, errUncommitted)
		willRetry := event.State == dblock.RunRetrying || ignoredComplete
		switch {
		case event.State == dblock.RunFailed:
			w.warn("dblock: a message is dead", event, "attempts", event.Attempt, "error", attempt.change.Failure)
		case willRetry && !logged[event.Name]:
			logged[event.Name] = true
			w.warn("dblock: a delivery failed, and will be tried again", event, "attempt", event.Attempt, "error", optin.ErrorText(event.Err))
		}
		w.client.Host.Emit(event)
	}
}

// describe fills in how the attempt has ended.
func (r recorded) describe(event dblock.Event) dblock.Event {
	event.Attempt = int(r.job.Attempts)
	event.Duration = r.took
	event.Err = r.Err
	if !r.orphaned {
		event.Lag = r.job.ReadAt.Sub(r.job.Due)
	}
	if r.ending == crashed {
		event.Err = cmp.Or(r.Err, errCrashed)
	}

	switch {
	case r.change.Action == store.Finish:
		event.State = dblock.RunSucceeded
		event.Err = nil
	case r.change.Action == store.GiveUp:
		event.State = dblock.RunFailed
	case r.ending == failed:
		event.State = dblock.RunRetrying
	default:
		event.State = dblock.RunInterrupted
	}
	return event
}

// warn logs what happened in an attempt. One worker serves every endpoint, so its own name does not say which has failed.
func (w *worker) warn(message string, event dblock.Event, details ...any) {
	args := []any{"name", w.config.Name}
	if event.Kind == dblock.EventNotice {
		args = append(args, "endpoint", event.Name)
	}
	args = append(args, "id", event.Run)
	w.pacer.Warn(message, append(args, details...)...)
}
