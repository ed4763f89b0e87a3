package dblock

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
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
	if err := s.open("record's key", key); err != nil {
		return Record{}, err
	}
	row, err := s.record(ctx, key)
	if err != nil {
		return Record{}, err
	}
	if !row.Live {
		return Record{}, fmt.Errorf("%w: record %q", ErrNotFound, key)
	}
	return Record{Key: key, Value: row.Value, Version: row.Version}, nil
}

func (s *Store) record(ctx context.Context, key string) (storage.Record, error) {
	row, err := sqldb.Fetch(ctx, func(ctx context.Context) (storage.Record, error) {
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
	set, err := gather(s, opts, RecordOption.record)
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
	if _, err := gather(s, opts, RecordOption.record); err != nil {
		return Record{}, err
	}
	if fn == nil {
		return Record{}, errs.ErrNilFunc
	}
	for pause := conflictPause(); ; {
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
		if !pause.Sleep(ctx) {
			return Record{}, errs.Interruption(ctx, err)
		}
	}
}

func conflictPause() async.Backoff {
	return async.Backoff{Next: 2 * time.Millisecond, Max: 200 * time.Millisecond}
}

// swap returns the new version.
//
// Versions go up by one, from the clock's reading when the row was made. That
// is slower than the clock, so a row made after a reaping starts above them all.
func (s *Store) swap(ctx context.Context, w storage.Swap) (int64, error) {
	if err := s.open("record's key", w.Key); err != nil {
		return 0, err
	}
	if w.From < 0 {
		return 0, errs.Invalid("version %d is negative", w.From)
	}
	create := w.From == 0
	for {
		w.To = w.From + 1
		if create {
			row, err := s.record(ctx, w.Key)
			if err != nil {
				return 0, err
			}
			if row.Live {
				break
			}
			w.From, w.To, w.Before = row.Version, row.Version+1, row.Now.Add(storage.Grace/2)
			if row.Version == 0 {
				w.To = int64(row.Now)
			}
		}
		if swapped, err := s.write(ctx, w); swapped || err != nil {
			return w.To, err
		}
		// A creation that failed may only have seen its tombstone change.
		if !create {
			break
		}
	}
	s.events.emit(Event{Kind: EventConflict, Name: w.Key})
	return 0, fmt.Errorf("%w: record %q has changed", ErrConflict, w.Key)
}

// write reports whether w was applied, by this attempt or by one whose reply was lost.
func (s *Store) write(ctx context.Context, w storage.Swap) (bool, error) {
	w.Writer, w.Value = rand.Text(), bytes.Clone(w.Value) // a straggler may read it after the caller has it back
	unsure := false
	var swapped bool
	err := sqldb.Retry(ctx, func() (err error) {
		swapped, err = sqldb.Within(ctx, sqldb.Timeout, func(ctx context.Context) (bool, error) { return s.tables.Records.Swap(sqldb.Brief(ctx), w) })
		unsure = unsure || sqldb.KindOf(err).InDoubt()
		return err
	})
	if !unsure || swapped && err == nil {
		return swapped && err == nil, errs.Wrap(err, fmt.Sprintf("writing %q", w.Key))
	}

	row, readErr := s.record(ctx, w.Key)
	switch {
	case readErr == nil && row.Writer == w.Writer:
		return true, nil
	case readErr == nil && w.From != 0 && row.Version == w.To:
		return false, nil // another writer made the very version that this one would have
	}
	return false, errs.Join(fmt.Errorf("%w: a write to record %q got no answer", ErrUnknownOutcome, w.Key), errs.Join(err, readErr))
}
