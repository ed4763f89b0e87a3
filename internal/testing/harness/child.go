package harness

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// A test that must kill or stop a process runs its own binary again as a child. The child prints lines for the test
// to read, and the test sends empty lines to tell the child to proceed. These variables say what the child is to do.
const (
	programVariable   = "DBLOCK_TEST_PROGRAM"
	engineVariable    = "DBLOCK_TEST_ENGINE"
	urlVariable       = "DBLOCK_URL"
	plainPoolVariable = "DBLOCK_TEST_PLAIN"
)

// A Program is what a child process runs.
type Program struct{ name string }

var programs = map[string]func(*ChildEnv) error{}

// NewProgram registers a program. It must initialize a package-level variable, so that the child has the program too.
func NewProgram(name string, run func(*ChildEnv) error) Program {
	programs[name] = run
	return Program{name}
}

// A ChildEnv is what a Program has to work with.
type ChildEnv struct {
	Ctx    context.Context
	Engine testdb.Engine
	DB     *sql.DB
	// Tap is on DB if the child has ChildOptions.PlainPool, and is nil otherwise.
	Tap   *faults.Tap
	Store *dblock.Store
	Args  []string

	stdin *bufio.Scanner
}

// WaitForTest blocks until the test calls Proceed.
func (c *ChildEnv) WaitForTest() { c.stdin.Scan() }

// runProgramIfChild returns only if this process is not a child.
func runProgramIfChild() {
	name := os.Getenv(programVariable)
	if name == "" {
		return
	}
	if err := runProgram(programs[name]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runProgram(program func(*ChildEnv) error) error {
	database := testdb.Database{Engine: testdb.Engine(os.Getenv(engineVariable)), URL: os.Getenv(urlVariable)}
	child := &ChildEnv{
		Ctx:    context.Background(),
		Engine: database.Engine,
		Args:   os.Args[1:],
		stdin:  bufio.NewScanner(os.Stdin),
	}
	fmt.Println("ready")
	child.WaitForTest()

	var err error
	if os.Getenv(plainPoolVariable) != "" {
		child.DB, child.Tap, err = faults.OpenTap(database.DSN())
	} else {
		child.DB, err = connect.Open(child.Ctx, database.URL)
	}
	if err != nil {
		return err
	}

	child.Store, err = dblock.New(child.Ctx, child.DB, dblock.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	return errors.Join(program(child), child.Store.Close())
}

// A Child is a child process, as its test sees it.
type Child struct {
	*exec.Cmd
	// Output has the lines that the child prints.
	Output *bufio.Scanner

	stdin  io.Writer
	stderr LogBuffer
}

// ChildOptions say how a child opens its store.
type ChildOptions struct {
	Database testdb.Database
	// PlainPool gives the child a tapped pool that has none of the connect package's settings.
	PlainPool bool
}

// StartChild starts a program on the test's database. The child is killed with the test.
func (e *Env) StartChild(program Program, args ...string) *Child {
	e.T.Helper()
	child := e.PrepareChild(ChildOptions{Database: e.Database}, program, args...)
	child.Proceed()
	return child
}

// PrepareChild starts a child that waits for Proceed before it opens the database. The child is killed with the test.
func (e *Env) PrepareChild(options ChildOptions, program Program, args ...string) *Child {
	e.T.Helper()
	child := &Child{Cmd: exec.CommandContext(e.Ctx, os.Args[0], args...)}
	child.Env = append(os.Environ(),
		programVariable+"="+program.name,
		engineVariable+"="+string(options.Database.Engine),
		urlVariable+"="+options.Database.URL,
		"GORACE=atexit_sleep_ms=0",
	)
	if options.PlainPool {
		child.Env = append(child.Env, plainPoolVariable+"=1")
	}
	child.SysProcAttr = testdb.ChildAttributes()

	child.Stderr = &child.stderr
	stdout, err := child.StdoutPipe()
	e.NoError(err)
	child.Output = bufio.NewScanner(stdout)
	child.stdin, err = child.StdinPipe()
	e.NoError(err)

	e.NoError(child.Start())
	e.T.Cleanup(child.Kill)
	e.Equal("ready", child.ReadLine())
	return child
}

// FinishChildren tells the children to proceed, and checks that each exits with success.
func (e *Env) FinishChildren(children ...*Child) {
	e.T.Helper()
	for _, child := range children {
		child.Proceed()
	}
	for _, child := range children {
		err := child.Wait()
		e.NoError(err, child.stderr.String())
	}
}

// Proceed ends the child's present or next wait for the test.
func (c *Child) Proceed() { _, _ = fmt.Fprintln(c.stdin) }

// ReadLine returns the next line that the child prints. If there is none, it returns the child's errors, for the test's failure to show.
func (c *Child) ReadLine() string {
	if !c.Output.Scan() {
		return "no more output: " + c.stderr.String()
	}
	return c.Output.Text()
}

// Kill ends the child as a crash would.
func (c *Child) Kill() {
	_ = c.Process.Kill()
	_ = c.Wait()
}
