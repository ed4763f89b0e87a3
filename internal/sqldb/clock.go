package sqldb

import (
	"context"
	"time"
)

// Time is an instant on the database's clock, in microseconds since 1970.
type Time int64

// TimeNotBefore returns the first Time that is not before t. Any t is allowed: one before 1970 gives 0, and one after the year 9999 gives its end.
func TimeNotBefore(t time.Time) Time {
	latest := time.Date(10000, time.January, 1, 0, 0, 0, 0, time.UTC)
	switch {
	case t.Unix() < 0:
		return 0
	case t.After(latest):
		return Time(latest.UnixMicro())
	default:
		return Time(t.Add(time.Microsecond - 1).UnixMicro())
	}
}

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Microseconds()) }

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t-u) * time.Microsecond }

// UTC returns t as a time.Time. The zero Time gives the zero time.Time.
func (t Time) UTC() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.UnixMicro(int64(t)).UTC()
}

// Now reads {time} from the database.
func (db *DB) Now(ctx context.Context) (Time, error) {
	return First(ctx, db, Scalar[Time], db.SQL(`SELECT {time}`))
}

// AdvanceClock moves {time} forward, for this DB alone. Leases use {now}, which does not move.
func (db *DB) AdvanceClock(d time.Duration) { db.clockOffset.Add(d.Microseconds()) }

// ClockOffset returns how far [DB.AdvanceClock] has moved {time}.
func (db *DB) ClockOffset() time.Duration {
	return time.Duration(db.clockOffset.Load()) * time.Microsecond
}
