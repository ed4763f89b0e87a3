// Package harness runs a test on every database engine, each time with an empty database.
//
//	func TestALockHasOneHolder(t *testing.T) {
//		t.Parallel()
//		harness.Each(t, func(env *harness.Env) {
//			env.OpenStores()
//			env.MustAcquire(env.A, "x")
//			_, err := env.B.TryAcquire(env.Ctx, "x")
//			env.ErrorIs(err, dblock.ErrHeld)
//		})
//	}
//
// The package's TestMain must call Main. Package testdb says how the engines are chosen.
package harness

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/dblock/dblock/internal/testing/testdb"
)

const (
	// testsAtOnce is far above the number of processors, because most tests spend their time waiting for leases.
	// A test counts once for each engine.
	testsAtOnce = 8
	// loadsAtOnce is the same limit for tests that keep a processor busy.
	loadsAtOnce = 2

	// testTimeLimit is how long a test may wait for what it expects.
	testTimeLimit = 90 * time.Second
	loadTimeLimit = 3 * time.Minute
)

// A testKind says how many tests may run at once, and for how long each may run.
type testKind struct {
	slots     chan struct{}
	timeLimit time.Duration
}

var (
	ordinaryTests = testKind{slots: make(chan struct{}, testsAtOnce), timeLimit: testTimeLimit}
	loadTests     = testKind{slots: make(chan struct{}, loadsAtOnce), timeLimit: loadTimeLimit}
)

// Main is the body of a TestMain. It stops the servers that the tests have started, and fails if a goroutine has leaked.
// In a child process it runs the child's Program instead of the tests.
func Main(m *testing.M) {
	runProgramIfChild()

	// This is only a default, since m.Run parses the command line afterwards.
	if err := flag.Set("test.parallel", strconv.Itoa(testsAtOnce)); err != nil {
		panic(err)
	}
	code := m.Run()
	testdb.StopShared()
	if code != 0 {
		os.Exit(code)
	}

	if err := goleak.Find(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// Each runs test on every engine that the environment asks for, side by side.
func Each(t *testing.T, test func(*Env)) { On(t, test, testdb.Engines()...) }

// Servers is Each without SQLite.
func Servers(t *testing.T, test func(*Env)) {
	On(t, test, testdb.Postgres, testdb.MySQL, testdb.MariaDB)
}

// On runs test on the given engines, side by side. It skips those that the environment does not ask for.
func On(t *testing.T, test func(*Env), engines ...testdb.Engine) {
	ordinaryTests.run(t, test, engines)
}

// Load is Each for a test that keeps a processor busy. Such a test is slow, in the sense of testdb.Slow. Its name starts
// with TestLoad, so that a command can skip it. It must not call t.Parallel, or it would starve other tests' leases.
func Load(t *testing.T, test func(*Env)) { LoadOn(t, test, testdb.Engines()...) }

// LoadOn is Load on the given engines.
func LoadOn(t *testing.T, test func(*Env), engines ...testdb.Engine) {
	testdb.Slow(t)
	loadTests.run(t, test, engines)
}

func (k testKind) run(t *testing.T, test func(*Env), engines []testdb.Engine) {
	var running sync.WaitGroup
	for _, engine := range engines {
		running.Go(func() {
			k.slots <- struct{}{}
			defer func() { <-k.slots }()
			t.Run(string(engine), func(t *testing.T) { test(newEnv(t, engine.New(t), k.timeLimit)) })
		})
	}
	running.Wait()
}
