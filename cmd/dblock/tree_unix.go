//go:build unix

package main

import (
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

var forwarded = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}

// A tree is the command and its descendants.
//
// With no terminal, as under cron, the command gets a process group of its own.
// With one it stays in this group, so that it can read the terminal, and so that
// the shell's job control and pipelines work as they would without dblock.
type tree struct {
	*child
	tty *os.File // nil if the command has its own group
}

func startTree(cmd *exec.Cmd) (*tree, error) {
	tty, _ := os.Open("/dev/tty") // it fails if there is no terminal
	started, err := startChild(cmd, tty == nil)
	if err != nil {
		return nil, err
	}
	// A closed stderr must not keep the lock from being released. If it were ignored, a retry's command would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return &tree{child: started, tty: tty}, nil
}

// forward passes on a signal that this process got.
func (t *tree) forward(sig os.Signal) {
	if t.tty == nil {
		_ = syscall.Kill(-t.process.Pid, sig.(syscall.Signal))
		return
	}
	// The keyboard signals the whole foreground group, so the command has it already.
	foreground, err := unix.IoctlGetInt(int(t.tty.Fd()), unix.TIOCGPGRP)
	own, _ := unix.Getpgid(0)
	if typed := sig == syscall.SIGINT || sig == syscall.SIGQUIT; !typed || err != nil || foreground != own {
		_ = t.process.Signal(sig)
	}
}

// signal reaches every process that can be found. Errors mean only that one has gone.
func (t *tree) signal(sig syscall.Signal) {
	others := t.descendants()
	if t.tty == nil {
		_ = syscall.Kill(-t.process.Pid, sig)
	} else {
		_ = t.process.Signal(sig)
	}
	for _, pid := range others {
		if group, _ := unix.Getpgid(pid); pid != t.process.Pid && (t.tty != nil || group != t.process.Pid) {
			_ = syscall.Kill(pid, sig)
		}
	}
	if sig == syscall.SIGKILL {
		killAll(t.descendants)
	}
}

// killAll kills the processes that find returns, until it returns no new one. A process may start another just before it is killed.
func killAll(find func() []int) {
	killed := map[int]bool{}
	for more := true; more; {
		more = false
		for _, pid := range find() {
			if !killed[pid] && syscall.Kill(pid, syscall.SIGKILL) == nil {
				killed[pid] = true
				more = true
			}
		}
	}
}
