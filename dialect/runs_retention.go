package dialect

import (
	"context"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A run that the user has named is remembered for ever, unless the user says otherwise. In data of format 3 the default
// was 30 days instead, and a process that has yet to be upgraded still writes that. Such a row is recognized by its
// span, which is the time from its last write to its expiry, and is treated as if it did not expire.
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

// keepFormerDefaults saves the runs that have the former default from the reaper, by moving their expiry. The
// sweep deletes a row only if the expiry is unchanged, so it leaves these rows, and never finds them dead again.
func (db *runs) keepFormerDefaults(ctx context.Context, dead []deadRun) error {
	const update = `UPDATE {runs} SET expires = {time} + ? WHERE space = ? AND name = ? AND run = ? AND expires = ?`
	for _, row := range dead {
		if !hasFormerDefault(row.Run, row.expires) {
			continue
		}
		args := slices.Concat([]any{micros(storage.KeepForever)}, runKeyValues(row.RunKey), []any{int64(row.expires)})
		if _, err := db.Exec(ctx, db.SQL(update), args...); err != nil {
			return err
		}
	}
	return nil
}
