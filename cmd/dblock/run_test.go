//go:build linux

package main_test

import (
	"fmt"
	"os"
	"strconv"
	"syscall"
	"testing"

	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestExitCodesAndStreams(t *testing.T) {
	host := onSQLite(t)
	echoer := host.start("run", "x", "--", "sh", "-c", `cat; echo "$1" >&2; exit 7`, "sh", "$HOME; -n")
	fmt.Fprint(echoer.stdin, "in\x00put")
	host.Equal(result{code: 7, stdout: "in\x00put", stderr: "$HOME; -n\n"}, echoer.finish())

	host.Equal(result{code: 137}, host.run("run", "x", "--", "sh", "-c", "kill -9 $$"))
	host.explains(host.run("run", "--max-hold", "0.2", "x", "--", "sleep", "60"), 124, "--max-hold")
	host.explains(host.run("run", "x", "--", "no-such-command"), 127, "no-such-command")

	host.NoError(os.WriteFile(host.path("plain"), []byte("text"), 0o600))
	host.explains(host.run("run", "x", "--", "./plain"), 126, "permission denied")
	host.Empty(host.claims())
}

func TestSharedLimitAndWatch(t *testing.T) {
	host := onSQLite(t)
	first, _ := host.hold("-s")
	host.succeeds("run", "-n", "-s", "x", "--", "true")
	second, _ := host.hold("--limit", "2")
	host.Equal(1, host.run("run", "-n", "--limit", "2", "x", "--", "true").code)

	watcher := host.start("list", "--watch", "--json")
	host.Contains(watcher.readLine(), `"shared":true`)
	host.Equal(result{}, first.finish())
	host.Equal(result{}, second.finish())
	for {
		page := watcher.readLine()
		host.NotEmpty(page)
		if page == "[]" {
			break
		}
	}
	host.NoError(watcher.Process.Signal(syscall.SIGINT))
	watcher.wait()
}

func TestSignals(t *testing.T) {
	host := onSQLite(t)
	const script = `trap "echo usr1" USR1; trap "exit 3" TERM; echo ready; while :; do read _; done`
	holder := host.start("run", "x", "--", "sh", "-c", script)
	host.Equal("ready", holder.readLine())

	// A signal ends a wait, and the waiter leaves the wait queue.
	waiter := host.start("run", "x", "--", "echo", "no")
	host.awaitClaims(2)
	host.NoError(waiter.Process.Signal(syscall.SIGINT))
	host.Equal(result{code: 130}, waiter.wait())
	host.Len(host.claims(), 1)

	// A holder passes its signals on to the command.
	host.NoError(holder.Process.Signal(syscall.SIGUSR1))
	host.Equal("usr1", holder.readLine())
	host.NoError(holder.Process.Signal(syscall.SIGTERM))
	host.Equal(result{code: 3}, holder.wait())
	host.Empty(host.claims())
}

func TestTheCommandIsGoneBeforeAnotherHostHasTheLock(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	host := newHost(t, testdb.Postgres)
	proxy, err := faults.NewProxy(host.database.Address())
	host.NoError(err)
	defer proxy.Close()

	// The command's child prints its id, ignores SIGTERM, and has left the process group.
	const script = `trap "echo term" TERM; setsid sh -c 'trap "" TERM; echo $$; exec sleep 60' & wait; wait`
	cutOff := host.start("run", "--url", host.database.Via(proxy.Address()).URL, "--ttl", "5", "x", "--", "sh", "-c", script)
	childPID, err := strconv.Atoi(cutOff.readLine())
	host.NoError(err)

	// The next holder must find that child gone, or a zombie.
	thaw := proxy.Freeze()
	next := host.run("run", "x", "--", "sh", "-c", fmt.Sprintf(`cat /proc/%d/stat 2>/dev/null; true`, childPID))
	thaw()
	host.Equal(0, next.code)
	host.Regexp(`^$|\) Z `, next.stdout)

	host.Equal("term", cutOff.readLine())
	host.explains(cutOff.wait(), 75, "could not be renewed")
}

func TestOnATerminal(t *testing.T) {
	host := onSQLite(t)
	holder, _ := host.hold("--note", "deploying")
	waiter := host.startOnTerminal(host.command("run", "x", "--", "sh", "-c", `read answer; echo "got $answer"; exec sleep 60`))
	host.Regexp(`^dblock: waiting for "x", held by .+:\d+ since .+: deploying$`, waiter.readLine())
	holder.finish()

	fmt.Fprintln(waiter.stdin, "yes")
	host.Equal("yes", waiter.readLine(), "the terminal echoes what is typed")
	host.Equal("got yes", waiter.readLine())

	const controlC = "\x03"
	fmt.Fprint(waiter.stdin, controlC)
	host.Error(waiter.Wait())
	host.Equal(130, waiter.ProcessState.ExitCode())
	host.Empty(host.claims())
}
