//go:build unix && !linux

package main

import (
	"os"
	"os/exec"
	"syscall"
)

// A child is a command that has been started. Only Linux has a keeper, so here only the command's process group is reached.
type child struct {
	process *os.Process
	cmd     *exec.Cmd
}

func startChild(cmd *exec.Cmd, ownGroup bool) (*child, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: ownGroup}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &child{process: cmd.Process, cmd: cmd}, nil
}

// wait returns the command's exit code.
func (c *child) wait() int { return waitFor(c.cmd) }

func (*child) descendants() []int { return nil }

func (*child) close() {}
