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

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/testdb"
)

// programDir is the folder of the two builds of the node, which all of the tests share.
var programDir string

func TestMain(m *testing.M) {
	var err error
	programDir, err = os.MkdirTemp("", "dblock-nodes-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(programDir)
	defer testdb.StopShared()
	m.Run()
}

var buildOnce sync.Once

// buildNodes returns the paths of the node as built on the release, and as built on today's code.
func buildNodes(t *testing.T) (released, today string) {
	released = filepath.Join(programDir, "released.exe")
	today = filepath.Join(programDir, "today.exe")
	buildOnce.Do(func() {
		// A copy of the node inside the release's module imports the release's packages.
		insideRelease := filepath.Join(Unpack(t), "node")
		require.NoError(t, os.CopyFS(insideRelease, os.DirFS("node")))
		build(t, insideRelease, released, "release")
		build(t, "node", today, "")
	})
	return released, today
}

func build(t *testing.T, sourceDir, program, tags string) {
	cmd := exec.CommandContext(t.Context(), "go", "build", "-tags", tags, "-o", program, ".")
	cmd.Dir = sourceDir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, string(output))
}

// A node is a running copy of the program in the folder "node", which describes the commands that it takes.
type node struct {
	t *testing.T
	// owner is the label that the node puts on its claims and runs.
	owner   string
	cmd     *exec.Cmd
	stdin   io.Writer
	answers *bufio.Scanner
}

// startNode returns a node that is ready for commands.
func startNode(t *testing.T, program, owner string, database testdb.Database, flags ...string) node {
	t.Helper()
	n := launchNode(t, program, owner, database, flags...)
	require.Equal(t, "ready", n.readAnswer())
	return n
}

// launchNode returns a node whose first answer says whether it could start.
func launchNode(t *testing.T, program, owner string, database testdb.Database, flags ...string) node {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, append(flags, "-owner", owner, "-url", database.URL)...)
	cmd.Stderr = t.Output()
	cmd.SysProcAttr = testdb.ChildAttributes()
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)

	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context has killed it
	return node{
		t:       t,
		owner:   owner,
		cmd:     cmd,
		stdin:   stdin,
		answers: bufio.NewScanner(stdout),
	}
}

// kill ends the node as a crash would.
func (n node) kill() {
	require.NoError(n.t, n.cmd.Process.Kill())
	require.Error(n.t, n.cmd.Wait())
}

// send gives the node a command, and does not wait for the answer.
func (n node) send(command ...string) {
	fmt.Fprintln(n.stdin, strings.Join(command, " "))
}

func (n node) readAnswer() string {
	n.t.Helper()
	require.True(n.t, n.answers.Scan(), "the node %q has ended", n.owner)
	return n.answers.Text()
}

// ask gives the node a command, and returns the answer.
func (n node) ask(command ...string) string {
	n.t.Helper()
	n.send(command...)
	return n.readAnswer()
}

// do gives the node a command that must succeed.
func (n node) do(command ...string) {
	n.t.Helper()
	require.Equal(n.t, "done", n.ask(command...), command)
}
