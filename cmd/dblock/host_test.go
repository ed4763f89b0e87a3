//go:build linux

package main_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// A testHost runs the installed binary against an empty database, outside the checkout and with no terminal.
type testHost struct {
	*require.Assertions
	t        *testing.T
	database testdb.Database
	// dir is the binary's working directory.
	dir string
	// env overrides the binary's default environment.
	env []string
}

func newHost(t *testing.T, engine testdb.Engine) testHost {
	return testHost{
		Assertions: require.New(t),
		t:          t,
		database:   engine.New(t),
		dir:        t.TempDir(),
	}
}

// onSQLite makes the test a parallel one, and returns a host for it.
func onSQLite(t *testing.T) testHost {
	t.Parallel()
	return newHost(t, testdb.SQLite)
}

// onEachEngine makes the test a parallel one, and runs it with a host for each engine.
func onEachEngine(t *testing.T, test func(testHost)) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, engine testdb.Engine) { test(newHost(t, engine)) })
}

// withEnv returns a host on the same database that has these variables, each given as NAME=value.
func (h testHost) withEnv(variables ...string) testHost {
	h.env = variables
	return h
}

// inZone returns a host on the same database whose clock is in another time zone.
func (h testHost) inZone(zone string) testHost { return h.withEnv("TZ=" + zone) }

// path returns the path of a file in the binary's working directory.
func (h testHost) path(name string) string { return filepath.Join(h.dir, name) }

// command returns a call of the binary that is yet to be started.
func (h testHost) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	h.t.Cleanup(cancel)

	cmd := exec.CommandContext(ctx, binaryPath, args...)
	cmd.Dir = h.dir
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "TZ=UTC", "DBLOCK_URL=" + h.database.URL}, h.env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // A new session has no terminal.
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// A result is how a call of the binary has ended. The zero result is a silent success.
type result struct {
	code   int
	stdout string
	stderr string
}

// A process is a call of the binary that has been started.
type process struct {
	*exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr bytes.Buffer
}

func (h testHost) start(args ...string) *process {
	p := &process{Cmd: h.command(args...)}
	p.Stderr = &p.stderr
	stdout, err := p.StdoutPipe()
	h.NoError(err)
	p.stdout = bufio.NewReader(stdout)
	p.stdin, err = p.StdinPipe()
	h.NoError(err)

	h.NoError(p.Start())
	return p
}

// startOnTerminal starts cmd on a new terminal. The process's input is the keyboard, and its output is the screen.
func (h testHost) startOnTerminal(cmd *exec.Cmd) *process {
	terminal, err := pty.Start(cmd)
	h.NoError(err)
	h.t.Cleanup(func() { _ = terminal.Close() })
	return &process{Cmd: cmd, stdin: terminal, stdout: bufio.NewReader(terminal)}
}

// readLine returns the next line of the standard output, or "" at its end.
func (p *process) readLine() string {
	line, _ := p.stdout.ReadString('\n')
	return strings.TrimSpace(line)
}

// wait returns once every process that has the standard output is gone. The result has only the output that was not yet read.
func (p *process) wait() result {
	unread, _ := io.ReadAll(p.stdout)
	_ = p.Wait() // ProcessState says how the process has ended.
	return result{code: p.ProcessState.ExitCode(), stdout: string(unread), stderr: p.stderr.String()}
}

// finish closes the standard input, and waits.
func (p *process) finish() result {
	_ = p.stdin.Close()
	return p.wait()
}

func (h testHost) run(args ...string) result { return h.start(args...).finish() }

// stdout runs the binary, and returns its standard output whatever its exit code.
func (h testHost) stdout(args ...string) string { return h.run(args...).stdout }

// succeeds runs the binary, and checks that it exits 0.
func (h testHost) succeeds(args ...string) {
	h.t.Helper()
	got := h.run(args...)
	h.Equal(0, got.code, "%q: %s", args, got.stderr)
}

// prints runs the binary, and checks that it exits 0 with exactly this output, and with nothing on standard error.
func (h testHost) prints(want string, args ...string) {
	h.t.Helper()
	h.Equal(result{stdout: want}, h.run(args...), "%q", args)
}

// printsNothing runs the binary, and checks that it exits 0 in silence.
func (h testHost) printsNothing(args ...string) {
	h.t.Helper()
	h.prints("", args...)
}

// explains checks for an exit code, and for one line on standard error that contains the explanation.
func (h testHost) explains(got result, code int, explanation string) {
	h.t.Helper()
	h.Equal(code, got.code, got.stderr)
	h.Contains(got.stderr, explanation)
	h.Regexp(`^dblock: [^\n]+\n$`, got.stderr)
}

// hold starts a "dblock run" with these flags, which holds the lock "x" until its standard input is closed.
func (h testHost) hold(flags ...string) (holder *process, fence string) {
	args := append([]string{"run"}, flags...)
	args = append(args, "x", "--", "sh", "-c", "echo $DBLOCK_FENCE; cat")
	holder = h.start(args...)
	fence = holder.readLine()
	h.Regexp(`^\d{16}$`, fence)
	return holder, fence
}

// claims returns the holders and waiters that "dblock list" shows.
func (h testHost) claims() []dblock.Claim {
	var claims []dblock.Claim
	h.NoError(json.Unmarshal([]byte(h.stdout("list", "--json")), &claims))
	return claims
}

func (h testHost) awaitClaims(count int) {
	h.Eventually(func() bool { return len(h.claims()) == count }, time.Minute, 20*time.Millisecond)
}

// awaitOutput runs the binary again and again, until its output contains want.
func (h testHost) awaitOutput(want string, args ...string) {
	h.Eventually(func() bool { return strings.Contains(h.stdout(args...), want) }, time.Minute, 20*time.Millisecond)
}

// files returns the names of the files in the binary's working directory.
func (h testHost) files() []string {
	entries, err := os.ReadDir(h.dir)
	h.NoError(err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// execSQL runs a statement on the host's database.
func (h testHost) execSQL(statement string, args ...any) {
	_, err := h.database.Open(h.t).ExecContext(h.t.Context(), h.database.Engine.Rebind(statement), args...)
	h.NoError(err)
}
