// Package jobs makes each run of a job happen once across a fleet, and schedules runs. docs/jobs.md draws a run's states.
//
// A run is one row. An attempt at it holds the job's lock, marks the row as running under that lock's fence, calls the
// user's function, and records how that ended. Every write is conditional on the row's state and fence, and every
// attempt takes the lock anew. A runner that has lost the lock therefore cannot overwrite what its successor has written.
//
// These files make one run happen:
//
//   - transitions.go and delays.go have the rules, as pure functions. The rest only reads, locks, and writes what they return.
//   - task.go is one caller's loop, which goes on until the run is settled.
//   - gate.go waits for the job's lock, with one waiter for all of a store's callers.
//   - start.go and attempt.go begin and end an attempt, under the lock.
//   - run_store.go reads and writes the rows.
//
// These files add schedules:
//
//   - scheduler.go decides which tick is next, and tick.go performs it as a task.
//   - spec_history.go and zones.go deal with a job whose cron spec changes, or differs between hosts.
//   - schedule_store.go and nudges.go read and write the specs and the pauses.
//   - report.go explains a job's state to an operator.
package jobs
