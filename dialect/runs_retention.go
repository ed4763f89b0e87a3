package dialect

import (
	"context"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A run that the user has named is remembered for ever unless the user says otherwise. Rows of format 3
// may instead carry a default of 30 days, and a process that is yet to be upgraded still writes those. They are known by
// their span, which is the time from their last write to their expiry, and are treated as if they did not expire.
const (
	formerDefault = 30 * 24 * time.Hour
	// spanSlack allows for Postgres, which reads its clock anew for each column of a row.
	spanSlack = time.Second
)

// distinctSpan returns the span to store for a KeepFor. A user's choice of 30 days must not look like the former default.
func distinctSpan(run storage.Run, keepFor time.Duration) time.Duration {
	if run.Named() && (keepFor-formerDefault).Abs() <= 2*spanSlack {
		return formerDefault + 2*spanSlack
	}
	return keepFor
}

// hasFormerDefault reports whether a run's row got its expiry from the former default.
func hasFormerDefault(run storage.Run, expires sqldb.Time) bool {
	span := expires.Sub(max(run.Started, run.Finished))
	if !run.Named() || span < formerDefault-spanSlack {
		return false
	}
	// Whoever found that the runner had died wrote the row at some time after Finished, so its span is longer.
	failedByCrash := run.State == storage.Failed && run.Crashes > 0 && run.Finished == run.Started
	return span <= formerDefault+spanSlack || failedByCrash
}

// keepFormerDefaults moves the expiry of the rows that have the former default. The
// sweep deletes a row only if its expiry is unchanged, so it leaves these, and never finds them again.
func (b *runs) keepFormerDefaults(ctx context.Context, dead sqldb.List) error {
	for _, row := range dead.Rows {
		value := func(column string) any { return row[slices.Index(dead.Columns, column)] }
		number := func(column string) int64 { return value(column).(int64) }
		run := storage.Run{
			RunKey: storage.RunKey{Job: storage.Name{Space: storage.Space(number("space"))}},
			State:  storage.RunState(number("state")), Crashes: int(number("crashes")), Scheduled: sqldb.Time(number("scheduled")),
			Started: sqldb.Time(number("started")), Finished: sqldb.Time(number("finished")),
		}
		if !hasFormerDefault(run, sqldb.Time(number("expires"))) {
			continue
		}
		_, err := b.Exec(ctx, b.SQL(`UPDATE {runs} SET expires = {time} + ? WHERE space = ? AND name = ? AND run = ? AND expires = ?`),
			micros(storage.KeepForever), value("space"), value("name"), value("run"), value("expires"))
		if err != nil {
			return err
		}
	}
	return nil
}
