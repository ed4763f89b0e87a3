//go:build unix

package xa_test

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/xa"
)

// coordinatorProgram N ENGINE URL ENGINE URL makes the transfer N. The protocol has five statements, and so ten points
// before and after them. At the point N%10 the process kills itself if N is below 10, and otherwise stops itself.
var coordinatorProgram = harness.NewProgram("xa", func(child *harness.ChildEnv) error {
	n, _ := strconv.Atoi(child.Args[0])
	databases := map[string]*sql.DB{}
	taps := []*faults.Tap{child.Tap}
	for i, name := range []string{"a", "b"} {
		database := testdb.Database{Engine: testdb.Engine(child.Args[1+2*i]), URL: child.Args[2+2*i]}
		db, tap, err := faults.OpenTap(database.DSN())
		if err != nil {
			return err
		}
		databases[name] = db
		taps = append(taps, tap)
	}

	coordinator, err := xa.Open(child.Ctx, child.Store, databases, xa.TTL(1500*time.Millisecond))
	if err != nil {
		return err
	}
	var oneAtATime sync.Mutex
	signal := syscall.SIGKILL
	if n >= 10 {
		signal = syscall.SIGSTOP
	}
	point := 0
	pass := func() {
		point++
		if point == n%10+1 {
			fmt.Println("here")
			_ = syscall.Kill(os.Getpid(), signal)
			child.WaitForTest()
		}
	}

	err = coordinator.Do(child.Ctx, transferThen(n, []string{"a", "b"}, func() error {
		for _, tap := range taps {
			tap.Intercept(atStep(protocol, func(statement faults.Statement) error {
				oneAtATime.Lock()
				defer oneAtATime.Unlock()
				pass()
				defer pass()
				return statement.Run()
			}))
		}
		return nil
	}))

	outcome := "committed"
	if err != nil {
		outcome = "failed"
	}
	fmt.Println(outcome, errors.Is(err, dblock.ErrUnknownOutcome))
	return nil
})

// A child process is killed, and then another is stopped, at each point of the protocol. Both banks must always agree.
func TestLoadTheCoordinatorDiesOrIsPausedAtEveryStep(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		bankA, bankB := twoParticipants(env)
		coordinator := openOnTwo(env, env.A, bankA.db, bankB.db)
		reach := func(n int) *harness.Child {
			one := env.PrepareChild(harness.ChildOptions{Database: env.Database, PlainPool: true}, coordinatorProgram,
				fmt.Sprint(n), string(bankA.Engine), bankA.URL, string(bankB.Engine), bankB.URL)
			one.Proceed()
			env.Equal("here", one.ReadLine())
			return one
		}

		for n := range 10 {
			reach(n).Kill()
			if n > 0 && n < 9 {
				// Each process recovers for the others, which would move its point.
				awaitResolved(env, coordinator, bankA, bankB)
			}
		}
		env.Equal([]int{5, 6, 7, 8, 9}, awaitResolved(env, coordinator, bankA, bankB), "from the stored decision on, it commits")

		for n := 10; n < 20; n++ {
			paused := reach(n)
			time.Sleep(2 * time.Second) // past its TTL
			env.NoError(paused.Process.Signal(syscall.SIGCONT))
			paused.Proceed()
			said := paused.ReadLine()
			there := slices.Contains(awaitResolved(env, coordinator, bankA, bankB), n)
			switch said {
			case "committed false", "failed false":
				env.Equal(said == "committed false", there, n)
			default:
				env.Equal("failed true", said)
			}
			env.True(n < 15 || said != "failed false")
		}
	})
}
