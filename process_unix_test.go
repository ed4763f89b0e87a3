//go:build unix

package dblock_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/harness"
)

// A process is stopped while it holds the lock, and resumes after another has written. Its guarded write must fail.
func TestAStoppedHolderIsFencedOut(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE TABLE writes (fence BIGINT)`)
		stopped := env.StartChild(guardedWriteProgram)
		old := readFence(env, stopped)
		for {
			env.NoError(stopped.Process.Signal(syscall.SIGSTOP))
			// On SQLite, one that stops in the middle of a renewal keeps everybody out.
			time.Sleep(20 * time.Millisecond)
			if env.Database.With("_pragma", "busy_timeout(0)").Exec(`DELETE FROM writes`) == nil || env.OnServer() {
				break
			}
			env.NoError(stopped.Process.Signal(syscall.SIGCONT))
			time.Sleep(20 * time.Millisecond)
		}

		second := env.StartChild(guardedWriteProgram)
		fence := readFence(env, second)
		env.Greater(fence, old)
		second.Proceed()
		env.Equal("<nil>", second.ReadLine())

		stopped.Proceed()
		env.NoError(stopped.Process.Signal(syscall.SIGCONT))
		env.Contains(stopped.ReadLine(), "lock was lost")
		env.Equal(1, env.CountRows("writes"))
		env.Equal(fence, env.Number(`SELECT fence FROM writes`))
	})
}
