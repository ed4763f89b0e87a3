//go:build linux

package main_test

import (
	"bufio"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// escapingScript starts two workers that are hard to find. One is in a process group of its own. The other is an orphan
// in a session of its own, with no environment. Each worker says that it is ready, and later that it has survived.
// Every process keeps the standard output open while it lives, so process.wait would wait for a survivor.
const escapingScript = `work='echo ready; sleep 20; echo survived'
(env -i PATH="$PATH" setsid sh -c "$work" &)
timeout 30 sh -c "$work"
echo survived`

// awaitEscapingWorkers waits until both of escapingScript's workers have started.
func (h testHost) awaitEscapingWorkers(running *process) {
	h.t.Helper()
	h.Equal("ready", running.readLine())
	h.Equal("ready", running.readLine())
}

func TestTheCommandAndItsChildrenDieWithDblock(t *testing.T) {
	host := onSQLite(t)
	running := host.start("run", "x", "--", "sh", "-c", "(sleep 0.5; echo ready; sleep 20; echo survived); echo survived")
	host.Equal("ready", running.readLine())

	host.NoError(running.Process.Kill())
	host.Empty(running.wait().stdout)
}

func TestEveryDescendantDiesWithDblock(t *testing.T) {
	onEachEngine(t, func(host testHost) {
		running := host.start("run", "x", "-c", escapingScript)
		host.awaitEscapingWorkers(running)

		host.NoError(running.Process.Kill())
		host.Empty(running.wait().stdout)
	})
}

func TestEveryDescendantDiesWhenDblocksGroupIsKilledOnATerminal(t *testing.T) {
	host := onSQLite(t)
	cmd := host.command("run", "x", "-c", `trap "" HUP; `+escapingScript)
	pipe, err := cmd.StdoutPipe()
	host.NoError(err)
	running := host.startOnTerminal(cmd)
	running.stdout = bufio.NewReader(pipe)
	host.awaitEscapingWorkers(running)

	host.NoError(syscall.Kill(-running.Process.Pid, syscall.SIGKILL))
	host.Empty(running.wait().stdout)
}

func TestEveryDescendantDiesWithTheKeeper(t *testing.T) {
	host := onSQLite(t)
	running := host.start("run", "x", "-c", "echo $PPID; "+escapingScript)
	keeperPID, err := strconv.Atoi(running.readLine())
	host.NoError(err)
	host.awaitEscapingWorkers(running)

	host.NoError(syscall.Kill(keeperPID, syscall.SIGKILL))
	host.Equal(result{code: 137}, running.wait())
	host.Empty(host.claims())
}

func TestACommandThatIsStoppedLeavesNoWorkWithoutTheLock(t *testing.T) {
	host := onSQLite(t)
	running := host.start("run", "x", "-c", escapingScript)
	host.awaitEscapingWorkers(running)

	host.NoError(running.Process.Signal(syscall.SIGTERM))
	got := running.wait()
	host.Equal(143, got.code)
	host.Empty(got.stdout)
}

func TestWorkLeftInTheBackgroundOutlivesACommandThatEnds(t *testing.T) {
	host := onSQLite(t)
	host.prints("survived\n", "run", "x", "-c", "(sleep 1; echo survived) &")
}

func TestOrphansAreReaped(t *testing.T) {
	host := onSQLite(t)
	running := host.start("run", "x", "--", "sh", "-c", `for i in $(seq 20); do (true & echo $!); done; cat; exit 7`)
	for range 20 {
		orphanDir := "/proc/" + running.readLine()
		isReaped := func() bool {
			_, err := os.Stat(orphanDir)
			return err != nil
		}
		host.Eventually(isReaped, 30*time.Second, 10*time.Millisecond)
	}
	host.Equal(result{code: 7}, running.finish())
}

func TestTheCommandInheritsOnlyTheCallersDescriptors(t *testing.T) {
	host := onSQLite(t)
	log, err := os.Create(host.path("log"))
	host.NoError(err)
	defer log.Close()

	cmd := host.command("run", "x", "-c", "ls -l /proc/$$/fd/; true")
	cmd.ExtraFiles = []*os.File{log}
	descriptors, err := cmd.Output()
	host.NoError(err)
	host.Regexp(`(?m) 3 -> .*/log$`, string(descriptors))
	host.NotContains(string(descriptors), "socket:")
}
