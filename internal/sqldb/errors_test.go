package sqldb

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dblock/dblock/internal/errs"
)

// A verdict is all that a caller can learn from a classified error.
type verdict struct {
	kind        Kind
	stale       bool
	badSetup    bool
	noSchema    bool
	lostBackend bool
	wrongServer bool
}

func verdictOf(err error) verdict {
	return verdict{
		kind:        KindOf(err),
		stale:       IsStale(err),
		badSetup:    IsBadSetup(err),
		noSchema:    errors.Is(err, errs.ErrSchema),
		lostBackend: IsLostBackend(err),
		wrongServer: errors.As(err, new(wrongServerError)),
	}
}

// A postgresError is a server's error, as pgx and lib/pq return it.
type postgresError string

func (e postgresError) Error() string    { return "SQLSTATE " + string(e) }
func (e postgresError) SQLState() string { return string(e) }

// mysqlError returns a server's error, with the number as the driver writes it.
func mysqlError(number int) error { return fmt.Errorf("exec: Error %d (HY000): something", number) }

func TestErrorsAreClassified(t *testing.T) {
	for _, test := range []struct {
		engine Engine
		err    error
		want   verdict
	}{
		{Postgres, io.EOF, verdict{kind: Unknown}},
		{Postgres, postgresError("23505"), verdict{kind: Rejected}},
		{Postgres, postgresError("40001"), verdict{kind: Busy, stale: true}},
		{Postgres, postgresError("40P01"), verdict{kind: Busy}},
		{Postgres, postgresError("42P01"), verdict{kind: Rejected, badSetup: true, noSchema: true}},
		{Postgres, postgresError("42501"), verdict{kind: Rejected, badSetup: true}},
		{Postgres, postgresError("25006"), verdict{kind: Rejected, wrongServer: true}},
		{Postgres, postgresError("57014"), verdict{kind: Unknown}},
		{Postgres, postgresError("58030"), verdict{kind: Unknown}},
		{Postgres, postgresError("57P01"), verdict{kind: Unknown, lostBackend: true}},
		{Postgres, postgresError("08006"), verdict{kind: Unknown, lostBackend: true}},

		{MySQL, io.EOF, verdict{kind: Unknown}},
		{MySQL, driver.ErrBadConn, verdict{kind: Unreached}},
		{MySQL, mysqlError(1062), verdict{kind: Rejected}},
		{MySQL, mysqlError(1020), verdict{kind: Busy, stale: true}},
		{MySQL, mysqlError(1213), verdict{kind: Busy}},
		{MySQL, mysqlError(1467), verdict{kind: Unreached}},
		{MySQL, mysqlError(1146), verdict{kind: Rejected, badSetup: true, noSchema: true}},
		{MySQL, mysqlError(1142), verdict{kind: Rejected, badSetup: true}},
		{MySQL, mysqlError(1290), verdict{kind: Rejected, wrongServer: true}},
		{MySQL, mysqlError(1047), verdict{kind: Unreached, wrongServer: true}},
		{MySQL, mysqlError(3032), verdict{kind: Unknown}},
		{MySQL, mysqlError(3101), verdict{kind: Unknown, lostBackend: true}},
		{MySQL, mysqlError(2013), verdict{kind: Unknown, lostBackend: true}},

		{SQLite, errors.New("UNIQUE constraint failed"), verdict{kind: Rejected}},
		{SQLite, errors.New("database is locked (5)"), verdict{kind: Starved}},
		{SQLite, errors.New("database is locked (517)"), verdict{kind: Starved, stale: true}},
		{SQLite, errors.New("no such table: x"), verdict{kind: Rejected, badSetup: true, noSchema: true}},
		{SQLite, errors.New("disk I/O error"), verdict{kind: Unknown}},
		{SQLite, context.Canceled, verdict{kind: Unknown}},
	} {
		classified := test.engine.Classify(fmt.Errorf("a wrapper says: %w", test.err))
		assert.Equal(t, test.want, verdictOf(classified), "%s: %v", test.engine.Name(), test.err)
		assert.ErrorIs(t, classified, test.err)
	}
}

func TestSuccessIsNotClassified(t *testing.T) {
	for _, engine := range []Engine{SQLite, Postgres, MySQL} {
		assert.NoError(t, engine.Classify(nil), engine.Name())
	}
}

func TestWhatEachKindMeans(t *testing.T) {
	for _, test := range []struct {
		kind             Kind
		contention       bool
		inDoubt          bool
		ifNothingWritten Kind
	}{
		{kind: Rejected, ifNothingWritten: Rejected},
		{kind: Busy, contention: true, ifNothingWritten: Busy},
		{kind: Starved, contention: true, ifNothingWritten: Starved},
		{kind: Unreached, ifNothingWritten: Unreached},
		{kind: Unknown, inDoubt: true, ifNothingWritten: Unreached},
		{kind: Stalled, contention: true, inDoubt: true, ifNothingWritten: Busy},
	} {
		assert.Equal(t, test.contention, test.kind.IsContention(), test.kind)
		assert.Equal(t, test.inDoubt, test.kind.InDoubt(), test.kind)
		assert.Equal(t, test.ifNothingWritten, KindOf(NothingWritten(WithKind(test.kind, io.EOF))), test.kind)
	}
}
