package saga

import (
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/errs"
	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
)

// A process that hangs, or is not there at all, cannot store that a saga is stuck. So whoever reads the row works that out from its times.

// longestSilence is how long a saga may be due, or in one call, before it counts as stuck.
const longestSilence = 15 * time.Minute

// isOverdue is record.overdue in SQL, and overdueArgs returns its arguments. The states 0 and 1 are work.Ready and work.Running.
const isOverdue = `(state IN (0, 1) AND due <= ? AND blocked <= ?)`

func overdueArgs(now sqldb.Time) []any { return []any{int64(now.Add(-longestSilence)), int64(now)} }

func (r record) overdue(now sqldb.Time) bool {
	return (r.slot == work.Ready || r.slot == work.Running) && r.due <= now.Add(-longestSilence) && r.blocked <= now
}

// hangs reports whether the saga is stuck in a call that has not returned.
func (r record) hangs(now sqldb.Time) bool { return r.slot == work.Running && r.overdue(now) }

// errHangs is the answer to an operator whose request can do nothing for a saga that hangs.
func (r record) errHangs() error {
	cure := "restart the process that has it, or start one that calls Work if that process has died"
	if r.progress.mayRollBack() {
		cure = "abort the saga, or " + cure
	}
	return fmt.Errorf("%w: the last call of the saga %q has not returned: %s", errs.ErrHeld, r.id, cure)
}

// whyOverdue explains a row that is overdue. alive says whether a process has it.
func (r record) whyOverdue(now sqldb.Time, alive bool) string {
	late := now.Sub(r.due).Truncate(time.Minute)
	if alive && r.progress.inStep() {
		return hangText(r.progress.Steps[r.progress.At].Name, late)
	}
	return fmt.Sprintf("no process has driven it for %v: check that one calls Work for this name, with enough Workers", late)
}

func hangText(step string, lasted time.Duration) string {
	return fmt.Sprintf("step %q: its call has not returned in %v", step, lasted)
}

// allowance returns how long a call with this timeout may last before it counts as stuck.
func allowance(timeout time.Duration) time.Duration {
	const timeToReturn = time.Minute
	return max(longestSilence, min(timeout, work.LongestDelay)+timeToReturn)
}

// calling returns the row with the times of a call that begins now.
func (r record) calling(now sqldb.Time, timeout time.Duration) record {
	// The column is indexed, so a saga of quick steps is cheaper if it stays as it is.
	if now.Sub(r.due) > time.Second {
		r.due = now
	}
	if allowed := allowance(timeout); allowed > longestSilence {
		r.blocked = now.Add(allowed)
	}
	return r
}

// timesFit reports whether r's times are near enough to those of a call that is about to begin to spare a write.
func (r record) timesFit(calling record) bool {
	const slack = time.Minute
	return calling.due.Sub(r.due) < slack && (calling.blocked == 0 || r.blocked != 0 && calling.blocked.Sub(r.blocked) < slack)
}
