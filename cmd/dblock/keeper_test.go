//go:build linux

package main_test

import (
	"bufio"
	"os"
	"strconv"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/dblock/dblock/internal/testing/testdb"
)

// escaping starts work in a process group of its own, and an orphan in a session of its own with no environment.
// Each says that it is ready, and later that it has survived. All keep the standard output open while they live.
const escaping = `work='echo ready; sleep 20; echo survived'
(env -i PATH="$PATH" setsid sh -c "$work" &)
timeout 30 sh -c "$work"
echo survived`

func TestEveryDescendantDiesWithDblock(t *testing.T) {
	testdb.Each(t, func(t *testing.T, e testdb.Engine) {
		h := newHost(t, e)
		p := h.start("run", "x", "-c", escaping)
		h.Equal([]string{"ready", "ready"}, []string{p.line(), p.line()})
		h.NoError(p.Process.Kill())
		h.Empty(p.wait().stdout)
	})
}

func TestEveryDescendantDiesWhenDblocksGroupIsKilledOnATerminal(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	cmd := h.command("run", "x", "-c", `trap "" HUP; `+escaping)
	out, err := cmd.StdoutPipe()
	h.NoError(err)
	terminal, err := pty.Start(cmd)
	h.NoError(err)
	defer terminal.Close()
	p := &process{Cmd: cmd, stdout: bufio.NewReader(out)}
	h.Equal([]string{"ready", "ready"}, []string{p.line(), p.line()})
	h.NoError(syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL))
	h.Empty(p.wait().stdout)
}

func TestEveryDescendantDiesWithTheKeeper(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	p := h.start("run", "x", "-c", "echo $PPID; "+escaping)
	keeper, err := strconv.Atoi(p.line())
	h.NoError(err)
	h.Equal([]string{"ready", "ready"}, []string{p.line(), p.line()})
	h.NoError(syscall.Kill(keeper, syscall.SIGKILL))
	h.Equal(result{code: 137}, p.wait())
	h.Empty(h.claims())
}

func TestWorkLeftInTheBackgroundOutlivesACommandThatEnds(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	h.Equal(result{0, "survived\n", ""}, h.run("run", "x", "-c", "(sleep 1; echo survived) &"))
}

func TestTheCommandInheritsOnlyTheCallersDescriptors(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	log, err := os.Create(h.dir + "/log")
	h.NoError(err)
	defer log.Close()
	cmd := h.command("run", "x", "-c", "ls -l /proc/$$/fd/; true")
	cmd.ExtraFiles = []*os.File{log}
	out, err := cmd.Output()
	h.NoError(err)
	h.Regexp(`(?m) 3 -> .*/log$`, string(out))
	h.NotContains(string(out), "socket:")
}

func TestACommandThatIsStoppedLeavesNoWorkWithoutTheLock(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	p := h.start("run", "x", "-c", escaping)
	h.Equal([]string{"ready", "ready"}, []string{p.line(), p.line()})
	h.NoError(p.Process.Signal(syscall.SIGTERM))
	r := p.wait()
	h.Equal(143, r.code)
	h.Empty(r.stdout)
}
