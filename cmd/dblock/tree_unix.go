//go:build unix

package main

import (
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// forwardedSignals are those that dblock passes on to the command.
var forwardedSignals = []os.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2,
}

// A processTree is the command and its descendants.
//
// With no terminal, as under cron, the command gets a process group of its own.
// With one it stays in dblock's group, so that it can read the terminal, and so that
// the shell's job control and pipelines work as they would without dblock.
type processTree struct {
	*child
	// terminal is nil if there is none.
	terminal *os.File
}

// childOptions say how to start the command.
type childOptions struct {
	// ownGroup makes the command the leader of a new process group, whose id is the command's.
	ownGroup bool
}

func startTree(cmd *exec.Cmd) (*processTree, error) {
	terminal, _ := os.Open("/dev/tty") // This fails if there is no terminal.
	started, err := startChild(cmd, childOptions{ownGroup: terminal == nil})
	if err != nil {
		return nil, err
	}

	// A closed standard error must not kill dblock before it has released the lock.
	// SIGPIPE is caught rather than ignored, because a retry's command would inherit the ignoring.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return &processTree{child: started, terminal: terminal}, nil
}

func (t *processTree) hasOwnGroup() bool { return t.terminal == nil }

// forward passes on a signal that dblock has had.
func (t *processTree) forward(sig os.Signal) {
	if !t.cameFromKeyboard(sig) {
		t.signalCommand(sig.(syscall.Signal))
	}
}

// cameFromKeyboard reports whether sig is one that a key sends, and dblock is in the terminal's foreground group.
// The keyboard signals that whole group, so the command then has the signal already.
func (t *processTree) cameFromKeyboard(sig os.Signal) bool {
	hasKey := sig == syscall.SIGINT || sig == syscall.SIGQUIT
	if t.terminal == nil || !hasKey {
		return false
	}
	foregroundGroup, err := unix.IoctlGetInt(int(t.terminal.Fd()), unix.TIOCGPGRP)
	dblockGroup, _ := unix.Getpgid(0)
	return err == nil && foregroundGroup == dblockGroup
}

// signalCommand signals the command, and the rest of its process group if it has its own.
func (t *processTree) signalCommand(sig syscall.Signal) {
	if t.hasOwnGroup() {
		_ = syscall.Kill(-t.process.Pid, sig)
	} else {
		_ = t.process.Signal(sig)
	}
}

// signal reaches every process that can be found. An error means only that a process has gone.
func (t *processTree) signal(sig syscall.Signal) {
	descendants := t.descendants()
	t.signalCommand(sig)
	for _, pid := range descendants {
		if !t.reachedWithCommand(pid) {
			_ = syscall.Kill(pid, sig)
		}
	}

	if sig == syscall.SIGKILL {
		killAll(t.descendants)
	}
}

// reachedWithCommand reports whether signalCommand reaches a process, which then must not get the signal a second time.
func (t *processTree) reachedWithCommand(pid int) bool {
	if pid == t.process.Pid {
		return true
	}
	group, _ := unix.Getpgid(pid)
	return t.hasOwnGroup() && group == t.process.Pid
}

// killAll kills the processes that find returns. A process may start another
// just before it is killed, so killAll goes on until a search finds no new one to kill.
func killAll(find func() []int) {
	killed := map[int]bool{}
	for {
		killedBefore := len(killed)
		for _, pid := range find() {
			if killed[pid] {
				continue
			}
			if err := syscall.Kill(pid, syscall.SIGKILL); err == nil {
				killed[pid] = true
			}
		}
		if len(killed) == killedBefore {
			return
		}
	}
}
