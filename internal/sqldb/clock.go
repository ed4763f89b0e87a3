package sqldb

import (
	"context"
	"time"
)

// Time is an instant on the database's clock, in microseconds since 1970.
type Time int64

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
