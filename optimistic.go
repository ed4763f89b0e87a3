package dblock

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A Record is a value under an optimistic lock. Keys follow the rules for lock
// names, in a namespace of their own.
type Record struct {
	Key string
	// Value is up to 1 MiB. It comes back as it was stored, nil or empty, in a slice of its own.
	Value []byte
	// Version is opaque, never 0, and never used again for this key, even after a delete.
	Version int64
}

// Get returns a record, or [ErrNotFound] if it is absent, deleted or expired.
func (s *Store) Get(ctx context.Context, key string) (Record, error) {
	if err := s.checkCall("record's key", key); err != nil {
		return Record{}, err
	}
	row, err := s.readRecord(ctx, key)
	if err != nil {
		return Record{}, err
	}
	if !row.Live {
		return Record{}, fmt.Errorf("%w: record %q", ErrNotFound, key)
	}
	return Record{Key: key, Value: row.Value, Version: row.Version}, nil
}

// readRecord reads a record's row, which may be absent or a tombstone.
func (s *Store) readRecord(ctx context.Context, key string) (storage.Record, error) {
	row, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (storage.Record, error) {
		return s.tables.Records.Record(sqldb.Brief(ctx), key)
	})
	return row, errs.Wrap(err, fmt.Sprintf("reading %q", key))
}

// CompareAndSwap stores value if the record is at version, or if it is absent
// and version is 0, and returns the new record. Otherwise it gives [ErrConflict].
//
// It gives [ErrUnknownOutcome] if it cannot find out whether the value was
// stored. After any other error it was not.
func (s *Store) CompareAndSwap(ctx context.Context, key string, version int64, value []byte, opts ...RecordOption) (Record, error) {
	set, err := s.recordSettings(opts)
	if err != nil {
		return Record{}, err
	}
	if err := check.Value("value", value); err != nil {
		return Record{}, err
	}
	next, err := s.swap(ctx, storage.Swap{Key: key, From: version, Value: value, KeepFor: set.keepFor})
	if err != nil {
		return Record{}, err
	}
	return Record{Key: key, Value: bytes.Clone(value), Version: next}, nil
}

// CompareAndDelete deletes the record if it is at version. Its errors are those of [Store.CompareAndSwap].
func (s *Store) CompareAndDelete(ctx context.Context, key string, version int64) error {
	if version == 0 {
		return errs.Invalid("CompareAndDelete needs a record's version, which is never 0")
	}
	_, err := s.swap(ctx, storage.Swap{Key: key, From: version, Delete: true})
	return err
}

// Update reads a record, passes it to fn, and swaps in what fn returns. An
// absent record has a Version of 0. On a conflict it starts again, until ctx
// ends, so fn may be called many times; at most one of its results is stored.
// An error from fn is returned as it is, and stores nothing.
func (s *Store) Update(ctx context.Context, key string, fn func(Record) ([]byte, error), opts ...RecordOption) (Record, error) {
	if _, err := s.recordSettings(opts); err != nil {
		return Record{}, err
	}
	if fn == nil {
		return Record{}, errs.ErrNilFunc
	}

	delays := conflictDelays()
	for {
		old, err := s.Get(ctx, key)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return Record{}, err
		}
		old.Key = key
		value, err := fn(old)
		if err != nil {
			return Record{}, err
		}

		record, err := s.CompareAndSwap(ctx, key, old.Version, value, opts...)
		if !errors.Is(err, ErrConflict) {
			return record, err
		}
		if !delays.Sleep(ctx) {
			return Record{}, errs.Interruption(ctx, err)
		}
	}
}

// conflictDelays returns the retry delays after a compare-and-swap has met a conflict.
func conflictDelays() retry.Backoff {
	return retry.Backoff{Next: 2 * time.Millisecond, Max: 200 * time.Millisecond}
}

// swap makes a compare-and-swap from the version swap.From, which is 0 for a record that is absent. It returns the new version.
//
// A version is never used twice for a key. A new row's version is the clock's reading in microseconds, and each
// swap adds one. That is slower than the clock, so a row that is made after a reaping starts above every earlier version.
func (s *Store) swap(ctx context.Context, swap storage.Swap) (int64, error) {
	if err := s.checkCall("record's key", swap.Key); err != nil {
		return 0, err
	}
	if swap.From < 0 {
		return 0, errs.Invalid("version %d is negative", swap.From)
	}
	if swap.From == 0 {
		return s.createRecord(ctx, swap)
	}

	swap.To = swap.From + 1
	swapped, err := s.writeRecord(ctx, swap)
	if swapped || err != nil {
		return swap.To, err
	}
	return 0, s.reportConflict(swap.Key)
}

// createRecord is swap for a record that must be absent. Such a record has either no row, or a tombstone to replace.
func (s *Store) createRecord(ctx context.Context, swap storage.Swap) (int64, error) {
	for {
		row, err := s.readRecord(ctx, swap.Key)
		if err != nil {
			return 0, err
		}
		if row.Live {
			return 0, s.reportConflict(swap.Key)
		}

		swap.From = row.Version
		swap.To = row.Version + 1
		if row.Version == 0 { // there is no row
			swap.To = int64(row.Now)
		}
		swap.Before = row.Now.Add(storage.Grace / 2)

		// A refusal is not yet a conflict. The tombstone may have changed, with the record still absent.
		swapped, err := s.writeRecord(ctx, swap)
		if swapped || err != nil {
			return swap.To, err
		}
	}
}

// reportConflict tells the observers of a conflict, and returns its error.
func (s *Store) reportConflict(key string) error {
	s.events.emit(Event{Kind: EventConflict, Name: key})
	return fmt.Errorf("%w: record %q has changed", ErrConflict, key)
}

// writeRecord sends a swap until it is answered. It reports whether any copy was applied, even one whose reply was lost.
func (s *Store) writeRecord(ctx context.Context, swap storage.Swap) (bool, error) {
	swap.Writer = rand.Text()
	swap.Value = bytes.Clone(swap.Value) // a driver that hangs may still read the value after the caller has it back
	send := func(ctx context.Context) (bool, error) { return s.tables.Records.Swap(sqldb.Brief(ctx), swap) }

	var swapped, replyLost bool
	err := sqldb.Retry(ctx, func() (err error) {
		swapped, err = sqldb.CallWithTimeout(ctx, sqldb.Timeout, send)
		replyLost = replyLost || sqldb.KindOf(err).InDoubt()
		return err
	})
	switch {
	case swapped && err == nil:
		return true, nil
	case replyLost:
		return s.resolveLostReply(ctx, swap, err)
	}
	return false, errs.Wrap(err, fmt.Sprintf("writing %q", swap.Key))
}

// resolveLostReply finds out whether a swap was applied from the row, which names its last writer.
// If the row no longer shows that, the error is ErrUnknownOutcome, joined with the error of the last write.
func (s *Store) resolveLostReply(ctx context.Context, swap storage.Swap, writeErr error) (bool, error) {
	row, readErr := s.readRecord(ctx, swap.Key)
	if readErr == nil {
		if row.Writer == swap.Writer {
			return true, nil
		}
		if swap.From != 0 && row.Version == swap.To {
			return false, nil // another writer made the very version that this swap would have made
		}
	}
	unknown := fmt.Errorf("%w: a write to record %q got no answer", ErrUnknownOutcome, swap.Key)
	return false, errs.Join(unknown, errs.Join(writeErr, readErr))
}
