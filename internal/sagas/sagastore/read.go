package sagastore

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sqldb"
)

const (
	summaryColumns = `t.ref, t.state, t.holder, t.claims, t.due, t.crashes, t.version, t.mail`
	// infoColumns are all that a Record has but the user's state.
	infoColumns = summaryColumns +
		`, t.name, t.id, t.nonce, t.first_hash, t.created, t.aborted, t.obstacle, t.blocked, t.expires, t.progress`
	recordColumns = infoColumns + `, t.payload`

	selectRecord = `SELECT ` + recordColumns + ` FROM {sagas} t WHERE ref = ?`
)

// scanSummary scans summaryColumns, and any columns that follow them into more.
func scanSummary(rows *sql.Rows, more ...any) (Ref, Summary, error) {
	var ref []byte
	s := Summary{Exists: true}
	into := []any{&ref, (*int64)(&s.State), &s.Holder, &s.Claims, (*int64)(&s.Due), &s.Crashes, &s.Version, &s.Amendments}
	if err := rows.Scan(append(into, more...)...); err != nil {
		return Ref{}, Summary{}, err
	}
	var key Ref
	copy(key[:], ref)
	return key, s, nil
}

// scanRecord keeps a row whose progress is damaged, so that one such row hides no others and loses nothing.
func scanRecord(rows *sql.Rows) (Record, error) { return scanRecordAnd(rows) }

// scanRecordAnd scans any columns that follow recordColumns into more.
func scanRecordAnd(rows *sql.Rows, more ...any) (Record, error) {
	var r Record
	var encoded []byte
	into := []any{&r.Name, &r.ID, &r.Nonce, &r.FirstHash, &r.Started, &r.AbortRequested, &r.Obstacle, &r.Blocked, &r.Expires, &encoded, &r.StateJSON}
	_, summary, err := scanSummary(rows, append(into, more...)...)
	if err != nil {
		return Record{}, err
	}
	r.Summary = summary
	r.Progress, err = progress.Decode(encoded)
	if err != nil {
		return r.damagedBy(err, encoded), nil
	}
	return r, nil
}

func (r Record) damagedBy(err error, encoded []byte) Record {
	r.Progress = progress.Progress{}
	r.Damage = fmt.Errorf("the saga's stored progress is damaged: %w", err)
	r.damaged = encoded
	return r
}

func lookup(columns string, keys []Ref) sqldb.Lookup {
	return sqldb.Lookup{
		Select: columns,
		Table:  "{sagas}",
		Keys:   sqldb.ListOf(keys, "ref", func(key Ref) []any { return []any{key[:]} }),
	}
}

// Summary reads the summary of one saga. It is the zero value if there is no such saga.
func (s *Store) Summary(ctx context.Context, key Ref) (Summary, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (Summary, error) {
		return s.summaries.Get(ctx, key)
	})
}

// Summaries reads the summaries of those of the sagas that exist.
func (s *Store) Summaries(ctx context.Context, keys []Ref) (map[Ref]Summary, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (map[Ref]Summary, error) {
		return s.readSummaries(ctx, keys)
	})
}

// Record reads one saga, without its items. The result is the zero value if there is no such saga.
func (s *Store) Record(ctx context.Context, key Ref) (Record, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (Record, error) {
		return s.records.Get(ctx, key)
	})
}

func (s *Store) readSummaries(ctx context.Context, keys []Ref) (map[Ref]Summary, error) {
	found := map[Ref]Summary{}
	collect := func(rows *sql.Rows) (Ref, error) {
		key, summary, err := scanSummary(rows)
		found[key] = summary
		return key, err
	}
	_, err := sqldb.Find(ctx, s.db, collect, lookup(summaryColumns, keys))
	return found, err
}

func (s *Store) readRecords(ctx context.Context, keys []Ref) (map[Ref]Record, error) {
	records, err := sqldb.Find(ctx, s.db, scanRecord, lookup(recordColumns, keys))
	found := make(map[Ref]Record, len(records))
	for _, record := range records {
		found[record.Ref()] = record
	}
	return found, err
}

// Lock reads a saga and its items in a transaction, and keeps them from changing. The result is the zero value if there is no such saga.
func (s *Store) Lock(session *sqldb.Session, name, id string) (Record, error) {
	exists, err := s.lockRow(session.Exec, name, id)
	if err != nil || !exists {
		return Record{}, err
	}
	key := RefOf(name, id)
	found, err := sqldb.All(session, scanRecord, s.db.SQL(selectRecord), key[:])
	if err != nil || len(found) == 0 {
		return Record{}, err
	}
	record := found[0]
	if !record.Progress.LacksItems() {
		return record, nil
	}
	items, err := sqldb.All(session, scanItem, s.db.SQL(selectItems), []byte(record.Nonce))
	if err != nil {
		return Record{}, err
	}
	return record.withItems(items), nil
}
