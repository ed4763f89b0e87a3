//go:build !linux

package main

import (
	"os/exec"
	"syscall"
)

// runAsKeeper returns false, since a keeper needs Linux to adopt orphans.
func runAsKeeper([]string) bool { return false }

// waitFor returns the exit code of a command that is this process's own child.
func waitFor(cmd *exec.Cmd) int {
	_ = cmd.Wait() // ProcessState says how the command has ended.
	if cmd.ProcessState == nil {
		return exitCannotRun
	}
	return processExitCode(cmd.ProcessState.Sys().(syscall.WaitStatus))
}
