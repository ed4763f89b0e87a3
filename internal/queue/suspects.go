package queue

import (
	"time"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/retry"
)

// A suspect is a row whose last holder crashed. The row may have caused that, or may only have been beside the one that did.
//
// To tell which, a store runs one call of suspects at a time, which is a trial. Fresh rows go on beside it. A crash during a
// trial delays the rows that are on trial, and so lets the other suspects go first. Each crash halves the size of a row's call.
//
// A fresh row may have caused that crash too, so it makes no row a dead letter. Only a last trial can do that. A row has its
// last trial when it has no attempt left after this one, and then runs with nothing else of its worker beside it.

const (
	// trialPatience is how long a trial keeps the next one waiting.
	trialPatience = time.Second
	// longestPatience bounds [lastTrialPatience].
	longestPatience = time.Hour
)

// lastTrialPatience is how long a last trial may keep its worker from other rows. It doubles
// with each crash, so a row that takes a long time to kill its process is found out in the end.
func lastTrialPatience(row store.Row) time.Duration {
	return retry.Exponential(trialPatience, longestPatience, int(row.Crashes)-1)
}

// A suspectRule says which suspects one exchange may claim.
type suspectRule struct {
	policy   Policy
	callSize int
	// trialUnderWay is set while a worker of the store has a trial. No suspect is claimed then.
	trialUnderWay bool
	// reserve takes the store's one place for a trial, and reports whether the worker has that place now.
	reserve func() bool

	// waited is how long a last trial has waited for the worker's other rows, and ttl is the most that it does.
	waited time.Duration
	ttl    time.Duration
}

// covers reports whether a row is to be treated as a suspect.
func (r suspectRule) covers(row store.Row) bool {
	return r.policy.IsolateSuspects && row.Crashes > 0
}

// trialSize returns the most rows in a trial that begins with this one.
func (r suspectRule) trialSize(row store.Row) int {
	if row.Solo == store.OwnBatch {
		return 1
	}
	return max(r.callSize>>row.Crashes, 1)
}

// isLastTrial reports whether a crash in the row's next trial is to make it a dead letter.
func (r suspectRule) isLastTrial(row store.Row) bool {
	failures := r.policy.failuresAfterCrash(row.Attempts+1, row.Crashes+1)
	return r.trialSize(row) == 1 && r.policy.Retry.Exhausted(failures)
}

// A plannedTrial is the call of suspects that a plan is filling. The zero value is none.
type plannedTrial struct {
	// crashes is the same for all of its rows.
	crashes int64
	// rows and bytes are the room that is left in the call.
	rows  int
	bytes int64
}

// A suspectWait says what a plan has done about a last trial that could not have the worker to itself.
type suspectWait int

const (
	noSuspectWaits suspectWait = iota
	// suspectWaits means that no row behind the suspect is claimed until the worker's other rows have ended.
	suspectWaits
	// suspectOverdue means that the suspect has waited too long. It runs beside the other rows, and a crash does not count against it.
	suspectOverdue
)

// admitSuspect reports whether a suspect may be claimed now, and how it is to run.
func (p *plan) admitSuspect(row store.Row) (store.Solo, bool) {
	rule := p.room.suspects
	switch {
	case rule.trialUnderWay:
		return 0, false
	case p.trial.crashes != 0:
		return store.OnTrial, p.joinTrial(row)
	case rule.isLastTrial(row):
		return p.admitToLastTrial(row)
	case rule.reserve():
		p.trial = plannedTrial{crashes: row.Crashes, rows: rule.trialSize(row) - 1, bytes: callBytes - row.Size}
		return store.OnTrial, true
	}
	return 0, false
}

// joinTrial adds a row to the trial that has been begun, if it fits.
func (p *plan) joinTrial(row store.Row) bool {
	alike := row.Crashes == p.trial.crashes && row.Solo == store.Together
	if !alike || p.trial.rows == 0 || row.Size > p.trial.bytes {
		return false
	}
	p.trial.rows--
	p.trial.bytes -= row.Size
	return true
}

func (p *plan) admitToLastTrial(row store.Row) (store.Solo, bool) {
	rule := p.room.suspects
	switch {
	case p.room.idle:
		return store.Alone, rule.reserve()
	case rule.waited > min(lastTrialPatience(row), rule.ttl):
		p.wait = suspectOverdue
		return row.Solo, true
	}
	p.wait = suspectWaits
	p.room.rows = 0
	return 0, false
}

// A trial is the one that a worker has running. The zero value is none.
type trial struct {
	// job is the first of its call.
	job *Job
	// patienceEnds is when the trial stops holding up other rows.
	patienceEnds time.Time
}

// trialAmong returns the trial that some of these newly claimed jobs have, if they have one.
func trialAmong(jobs []*Job, now time.Time) (trial, bool) {
	for _, job := range jobs {
		if job.Solo == store.OnTrial {
			return trial{job: job, patienceEnds: now.Add(trialPatience)}, true
		}
		if job.Solo == store.Alone {
			return trial{job: job, patienceEnds: now.Add(lastTrialPatience(job.Row))}, true
		}
	}
	return trial{}, false
}

func (t trial) isLast() bool { return t.job != nil && t.job.Solo == store.Alone }

func (t trial) isOverdue(now time.Time) bool { return t.job != nil && !now.Before(t.patienceEnds) }
