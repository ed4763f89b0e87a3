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
	process  *os.Process
	cmd      *exec.Cmd
	ownGroup bool
	// close calls off the killing that watch has arranged.
	close func()
}

func startChild(cmd *exec.Cmd, ownGroup bool) (*child, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: ownGroup}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	target := cmd.Process.Pid
	if ownGroup {
		target = -target
	}
	return &child{process: cmd.Process, cmd: cmd, ownGroup: ownGroup, close: watch(target)}, nil
}

// watch starts a shell that kills a process, or a group if target is negative, when this process dies.
func watch(target int) (callOff func()) {
	shell := exec.CommandContext(context.Background(), "/bin/sh", "-c", fmt.Sprint("read _ || kill -9 ", target))
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := shell.StdinPipe()
	if err == nil {
		err = shell.Start()
	}
	if err != nil {
		say("warning: the command will go on if dblock is killed: %v", err)
		return func() {}
	}
	return func() {
		fmt.Fprintln(pipe)
		_ = shell.Wait()
	}
}

// wait returns the command's exit code.
func (c *child) wait() int { return waitFor(c.cmd) }

func (*child) descendants() []int { return nil }

// alive reports whether the command or any process of its group is left.
func (c *child) alive() bool {
	if c.ownGroup {
		return syscall.Kill(-c.process.Pid, 0) == nil
	}
	return c.process.Signal(syscall.Signal(0)) == nil
}
