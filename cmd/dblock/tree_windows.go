package main

import (
	"context"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"syscall"
)

// forwardedSignals are those that dblock leaves to the command.
var forwardedSignals = []os.Signal{os.Interrupt, syscall.SIGTERM}

// A processTree is the command and its descendants. Windows has no gentle way to stop them.
type processTree struct {
	cmd *exec.Cmd
	// exited is set once the command has exited. Its id may then be another process's.
	exited atomic.Bool
}

func startTree(cmd *exec.Cmd) (*processTree, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &processTree{cmd: cmd}, nil
}

// wait returns the command's exit code.
func (t *processTree) wait() int {
	defer t.exited.Store(true)
	return waitFor(t.cmd)
}

func (*processTree) close() {}

// forward has nothing to do, because the console tells every process that is attached to it.
func (*processTree) forward(os.Signal) {}

// signal kills the whole tree on SIGKILL. Windows cannot send any other signal.
func (t *processTree) signal(sig syscall.Signal) {
	if sig != syscall.SIGKILL || t.exited.Load() {
		return
	}
	pid := strconv.Itoa(t.cmd.Process.Pid)
	_ = exec.CommandContext(context.Background(), "taskkill", "/T", "/F", "/PID", pid).Run()
	_ = t.cmd.Process.Kill()
}

// alive returns false, so that nobody waits for the processes to heed a SIGTERM that they never got.
func (*processTree) alive() bool { return false }
