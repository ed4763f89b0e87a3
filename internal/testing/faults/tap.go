package faults

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync"
	"sync/atomic"
)

// ErrCut is what a Tap reports for a lost request or reply. SQLite has no
// network, so the text is that of the one error that leaves its commit in doubt.
var ErrCut = errors.New("injected disk I/O error")

// A Statement is one call to the real driver.
type Statement struct {
	// SQL is the text. For a commit it is "COMMIT", then the transaction's statements.
	SQL  string
	Args []driver.NamedValue
	// Commits is set if the call makes a write durable.
	Commits bool
	// Run makes the call.
	Run func() error
}

// A Tap wraps a real driver as a tracing library does, and lets a test count and disturb its statements.
type Tap struct {
	driver driver.Driver
	dsn    string

	// Statements counts statements, and Writes those of them that can change rows.
	Statements, Writes atomic.Int64
	// Rows counts the rows that queries return.
	Rows atomic.Int64

	mu   sync.Mutex
	hook func(Statement) error
}

// OpenTap returns a pool that goes through a new Tap.
func OpenTap(driverName, dsn string) (*sql.DB, *Tap, error) {
	// Opening a pool is the only way to find a driver by its name.
	plain, err := sql.Open(driverName, dsn)
	if err != nil {
		return nil, nil, err
	}
	tap := &Tap{driver: plain.Driver(), dsn: dsn}
	return sql.OpenDB(tap), tap, plain.Close()
}

// Intercept passes every statement to hook from now on, in place of any earlier hook. The statement runs only if the hook
// calls its Run, and the caller gets the hook's error. A nil hook ends the interception.
func (t *Tap) Intercept(hook func(Statement) error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.hook = hook
}

// Once is Intercept for only the next statement that commits a write. The channel is closed when hook has returned.
func (t *Tap) Once(hook func(Statement) error) <-chan struct{} {
	var used atomic.Bool
	done := make(chan struct{})
	t.Intercept(func(s Statement) error {
		if !s.Commits {
			return s.Run()
		}
		alreadyUsed := used.Swap(true)
		if alreadyUsed {
			return s.Run()
		}
		defer close(done)
		return hook(s)
	})
	return done
}

// DropReply is a hook that runs the statement, and reports a failure all the same.
func DropReply(s Statement) error { return errors.Join(s.Run(), ErrCut) }

// DropRequest is a hook that reports a failure in place of running the statement.
func DropRequest(Statement) error { return ErrCut }

// Driver implements driver.Connector.
func (t *Tap) Driver() driver.Driver { return t }

// Open implements driver.Driver.
func (t *Tap) Open(string) (driver.Conn, error) { return t.Connect(context.Background()) }

// Connect implements driver.Connector.
func (t *Tap) Connect(context.Context) (driver.Conn, error) {
	inner, err := t.driver.Open(t.dsn)
	if err != nil {
		return nil, err
	}
	return &tapConn{fullConn: inner.(fullConn), tap: t}, nil
}

// runThroughHook gives a statement to the hook, or runs it if there is none.
func (t *Tap) runThroughHook(s Statement) error {
	t.mu.Lock()
	hook := t.hook
	t.mu.Unlock()

	if hook == nil {
		return s.Run()
	}
	return hook(s)
}
