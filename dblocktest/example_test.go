package dblocktest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dblocktest"
)

// A test gets a real store, and the pool for its own tables.
func ExampleNew() {
	t := &exampleT{} // In a real test, t is the test's *testing.T.
	defer t.finish()
	ctx := context.Background()

	store := dblocktest.New(t)
	db := dblocktest.DB(t, store)

	err := store.Do(ctx, "import", func(ctx context.Context, lock *dblock.Lock) error {
		fmt.Println("holding", lock.Name())
		_, err := db.ExecContext(ctx, `CREATE TABLE imports (name TEXT)`)
		return err
	})
	exampleCheck(err)
	// Output: holding import
}

// A peer plays another process on the same database.
func ExamplePeer() {
	t := &exampleT{} // In a real test, t is the test's *testing.T.
	defer t.finish()
	ctx := context.Background()

	store := dblocktest.New(t)
	peer := dblocktest.Peer(t, store)

	_, err := store.Acquire(ctx, "import")
	exampleCheck(err)
	_, err = peer.TryAcquire(ctx, "import")
	fmt.Println("the peer is kept out:", errors.Is(err, dblock.ErrHeld))
	// Output: the peer is kept out: true
}

// A test checks what its code does when a lock is lost in the middle of the work.
func ExampleLose() {
	t := &exampleT{} // In a real test, t is the test's *testing.T.
	defer t.finish()
	ctx := context.Background()

	store := dblocktest.New(t)
	err := store.Do(ctx, "import", func(ctx context.Context, lock *dblock.Lock) error {
		dblocktest.Lose(t, store, lock)
		fmt.Println("the context has ended:", ctx.Err() != nil)
		return nil
	})
	fmt.Println("Do reports the loss:", errors.Is(err, dblock.ErrLost))
	// Output:
	// the context has ended: true
	// Do reports the loss: true
}

// A test moves the time forward, and a record expires without any wait.
func ExampleAdvance() {
	t := &exampleT{} // In a real test, t is the test's *testing.T.
	defer t.finish()
	ctx := context.Background()

	store := dblocktest.New(t)
	_, err := store.CompareAndSwap(ctx, "offer", 0, []byte("10% off"), dblock.KeepFor(time.Hour))
	exampleCheck(err)

	dblocktest.Advance(t, store, 2*time.Hour)
	_, err = store.Get(ctx, "offer")
	fmt.Println("the offer has expired:", errors.Is(err, dblock.ErrNotFound))
	// Output: the offer has expired: true
}

// An exampleT stands in for a *testing.T, which an example does not get. It has the methods that dblocktest calls.
type exampleT struct {
	testing.TB
	cleanups []func()
}

func (t *exampleT) Context() context.Context          { return context.Background() }
func (t *exampleT) Helper()                           {}
func (t *exampleT) Output() io.Writer                 { return io.Discard }
func (t *exampleT) Cleanup(fn func())                 { t.cleanups = append(t.cleanups, fn) }
func (t *exampleT) Errorf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (t *exampleT) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func (t *exampleT) TempDir() string {
	dir, err := os.MkdirTemp("", "dblock-example-")
	exampleCheck(err)
	t.Cleanup(func() { exampleCheck(os.RemoveAll(dir)) })
	return dir
}

// finish runs the clean-ups, last first, as the end of a test does.
func (t *exampleT) finish() {
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
}

// exampleCheck stands in for a real program's error handling.
func exampleCheck(err error) {
	if err != nil {
		panic(err)
	}
}
