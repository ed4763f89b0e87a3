package release

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/testdb"
)

// binaries is the folder of the two builds of the node.
var binaries string

func TestMain(m *testing.M) {
	var err error
	if binaries, err = os.MkdirTemp("", "dblock-nodes-"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(binaries)
	defer testdb.StopShared()
	m.Run()
}

var buildOnce sync.Once

// programs returns the node as built on the release, and as built on today's code.
func programs(t *testing.T) (released, today string) {
	released, today = filepath.Join(binaries, "released.exe"), filepath.Join(binaries, "today.exe")
	buildOnce.Do(func() {
		onRelease := filepath.Join(Unpack(t), "node")
		require.NoError(t, os.CopyFS(onRelease, os.DirFS("node")))
		for program, dir := range map[string]string{released: onRelease, today: "node"} {
			build := exec.CommandContext(t.Context(), "go", "build", "-o", program, ".")
			build.Dir = dir
			out, err := build.CombinedOutput()
			require.NoError(t, err, string(out))
		}
	})
	return released, today
}

// A node is a running copy of the program in the folder "node".
type node struct {
	t       *testing.T
	owner   string
	orders  io.Writer
	answers *bufio.Scanner
	cmd     *exec.Cmd
}

// start returns a node that is ready.
func start(t *testing.T, program, owner string, d testdb.Database, flags ...string) node {
	t.Helper()
	n := launch(t, program, owner, d, flags...)
	require.Equal(t, "ready", n.answer())
	return n
}

// launch returns a node whose first answer says whether it could start.
func launch(t *testing.T, program, owner string, d testdb.Database, flags ...string) node {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, append(flags, "-owner", owner, "-url", d.URL)...)
	cmd.Stderr, cmd.SysProcAttr = t.Output(), testdb.ChildAttributes()
	orders, err := cmd.StdinPipe()
	require.NoError(t, err)
	answers, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	return node{t, owner, orders, bufio.NewScanner(answers), cmd}
}

// kill ends the node as a crash would.
func (n node) kill() {
	require.NoError(n.t, n.cmd.Process.Kill())
	require.Error(n.t, n.cmd.Wait())
}

func (n node) order(words ...string) { fmt.Fprintln(n.orders, strings.Join(words, " ")) }

func (n node) answer() string {
	n.t.Helper()
	require.True(n.t, n.answers.Scan(), "the node %q has ended", n.owner)
	return n.answers.Text()
}

func (n node) ask(words ...string) string {
	n.t.Helper()
	n.order(words...)
	return n.answer()
}

// do gives an order that must succeed.
func (n node) do(words ...string) {
	n.t.Helper()
	require.Equal(n.t, "done", n.ask(words...), words)
}

func TestAMixedFleet(t *testing.T) {
	released, today := programs(t)

	testdb.Each(t, func(t *testing.T, e testdb.Engine) {
		t.Run("today's code upgrades the tables under the release", func(t *testing.T) {
			d := e.New(t)
			cooperate(t, start(t, released, "old", d), start(t, today, "new", d))
		})
		t.Run("the release starts on today's tables", func(t *testing.T) {
			d := e.New(t)
			cooperate(t, start(t, today, "new", d), start(t, released, "old", d))
		})
		t.Run("WithoutMigrations needs the tables upgraded first", func(t *testing.T) {
			d := e.New(t)
			old := start(t, released, "old", d)
			requireErrSchema(t, launch(t, today, "too early", d, "-without-migrations"))
			start(t, today, "migrator", d)
			cooperate(t, old, start(t, today, "new", d, "-without-migrations"))
		})
		if e == testdb.SQLite { // it has no roles
			return
		}
		t.Run("a role without DDL rights needs the tables upgraded first", func(t *testing.T) {
			d := e.New(t)
			old := start(t, released, "old", d)
			_, limited := d.WithoutDDL(t)
			requireErrSchema(t, launch(t, today, "too early", limited))
			start(t, today, "migrator", d)
			_, limited = d.WithoutDDL(t)
			cooperate(t, old, start(t, today, "new", limited))
		})
	})
}

func requireErrSchema(t *testing.T, n node) {
	t.Helper()
	require.Regexp(t, `^ErrSchema: .*run "dblock migrate`, n.answer())
}

// cooperate checks that each node heeds, and reads, all that the other does.
func cooperate(t *testing.T, a, b node) {
	takeTurns(t, a, b)
	shareWork(t, a, b)
	shareWork(t, b, a)
}

func takeTurns(t *testing.T, a, b node) {
	const each = 15
	file := filepath.Join(t.TempDir(), "turns")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	token := b.ask("take", "turns")
	a.order("turns", file, fmt.Sprint(each))
	for deadline := time.Now().Add(time.Minute); b.ask("holders", "turns") != fmt.Sprintf("[%s:taken %s:]", b.owner, a.owner); {
		require.True(t, time.Now().Before(deadline), "%s never stood in line behind %s", a.owner, b.owner)
		time.Sleep(5 * time.Millisecond)
	}
	require.Equal(t, "done", b.ask("free", "turns", token))
	require.Equal(t, "done", b.ask("turns", file, fmt.Sprint(each)))
	require.Equal(t, "done", a.answer())

	text, err := os.ReadFile(file)
	require.NoError(t, err)
	var last int64
	turns := map[string]int{}
	for line := range strings.Lines(string(text)) {
		var fence int64
		var owner string
		_, err := fmt.Sscan(line, &fence, &owner)
		require.NoError(t, err)
		require.Greater(t, fence, last)
		last = fence
		turns[owner]++
	}
	require.Equal(t, map[string]int{a.owner: each, b.owner: each}, turns, "two holders would overwrite each other's lines")
}

func shareWork(t *testing.T, first, second node) {
	name := "by-" + first.owner
	token := first.ask("take", name)
	require.Contains(t, second.ask("take", name), "lock is held")
	require.Equal(t, "["+first.owner+":taken]", second.ask("holders", name))
	require.Equal(t, "done", second.ask("free", name, token))

	require.Equal(t, first.owner+";", first.ask("append", name))
	require.Equal(t, first.owner+";"+second.owner+";", second.ask("append", name))

	require.Equal(t, "true", first.ask("once", name, "1"))
	require.Equal(t, "true failed", first.ask("once", name, "2", "fail"))
	require.Equal(t, "0", second.ask("reap"))
	require.Equal(t, "false", second.ask("once", name, "1"))
	require.Equal(t, "false failed", second.ask("once", name, "2"))
	require.Equal(t, fmt.Sprintf("[2:failed:%s:boom 1:succeeded:%[1]s:%[1]s]", first.owner), second.ask("runs", name))

	require.Equal(t, first.owner, first.ask("key", name))
	require.Equal(t, first.owner, second.ask("key", name))

	// The second catches up from where the first left off.
	tick, err := time.Parse(time.RFC3339, first.ask("tick", name+"-tick"))
	require.NoError(t, err)
	require.Equal(t, tick.Add(time.Second).Format(time.RFC3339), second.ask("tick", name+"-tick"))
}
