//go:build unix && !linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// A child is a command that has been started. Only Linux has a keeper, so here only the command's process group is reached.
type child struct {
	childOptions
	process *os.Process
	cmd     *exec.Cmd
	// stopWatchdog calls off the killing that startWatchdog has arranged.
	stopWatchdog func()
}

func startChild(cmd *exec.Cmd, opts childOptions) (*child, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: opts.ownGroup}
	if err := cmd.Start(); err != nil {
		return nil, err
	}

	target := cmd.Process.Pid
	if opts.ownGroup {
		target = -target
	}
	return &child{
		childOptions: opts,
		process:      cmd.Process,
		cmd:          cmd,
		stopWatchdog: startWatchdog(target),
	}, nil
}

// startWatchdog starts a shell that kills a process, or a group if target is negative, when dblock dies.
// The shell waits for a line on a pipe. If dblock dies, the pipe closes without one.
func startWatchdog(target int) (stop func()) {
	shell := exec.CommandContext(context.Background(), "/bin/sh", "-c", fmt.Sprint("read _ || kill -9 ", target))
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := shell.StdinPipe()
	if err == nil {
		err = shell.Start()
	}
	if err != nil {
		printStderrf("warning: the command will go on if dblock is killed: %v", err)
		return func() {}
	}

	return func() {
		fmt.Fprintln(pipe)
		_ = shell.Wait()
	}
}

// wait returns the command's exit code.
func (c *child) wait() int { return waitFor(c.cmd) }

// descendants returns nothing, since only Linux lists them.
func (*child) descendants() []int { return nil }

// alive reports whether the command or any process of its group is left. Signal 0 only tests for a process.
func (c *child) alive() bool {
	if c.ownGroup {
		return syscall.Kill(-c.process.Pid, 0) == nil
	}
	return c.process.Signal(syscall.Signal(0)) == nil
}

// close leaves alone whatever the command has left in the background.
func (c *child) close() { c.stopWatchdog() }
