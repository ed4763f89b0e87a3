package main

import (
	"context"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"syscall"
)

var forwarded = []os.Signal{os.Interrupt, syscall.SIGTERM}

// A tree is the command and its descendants. Windows has no gentle way to stop them.
type tree struct {
	cmd *exec.Cmd
	// Once the command has exited, its id may be another process's.
	exited atomic.Bool
}

func startTree(cmd *exec.Cmd) (*tree, error) {
	err := cmd.Start()
	return &tree{cmd: cmd}, err
}

// wait returns the command's exit code.
func (t *tree) wait() int {
	defer t.exited.Store(true)
	return waitFor(t.cmd)
}

func (*tree) close() {}

// forward has nothing to do: the console tells every process that is attached to it.
func (*tree) forward(os.Signal) {}

func (t *tree) signal(sig syscall.Signal) {
	if sig == syscall.SIGKILL && !t.exited.Load() {
		_ = exec.CommandContext(context.Background(), "taskkill", "/T", "/F", "/PID", strconv.Itoa(t.cmd.Process.Pid)).Run()
		_ = t.cmd.Process.Kill()
	}
}

func (*tree) alive() bool { return false }
