package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
)

func findCommand(name string) error {
	if _, err := exec.LookPath(name); err != nil {
		return cannotStart(err)
	}
	return nil
}

func cannotStart(err error) exit {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exit{exitNoCommand, err}
	}
	return exit{exitCannotRun, err}
}

func signalCode(sig os.Signal) int {
	number, _ := sig.(syscall.Signal)
	return exitSignal + int(number)
}

// execute runs the command for as long as the lock lasts. Any error is an exit.
func (r *runner) execute(ctx context.Context, lock *dblock.Lock, env ...string) error {
	r.granted()
	if r.proceed(); ctx.Err() != nil {
		if cause := context.Cause(ctx); errors.Is(cause, dblock.ErrLost) {
			return ended(cause)
		}
		return context.Cause(ctx) // a signal came with the grant
	}
	if r.verbose {
		say("getting the lock took %.3f seconds; running %s", time.Since(r.began).Seconds(), r.argv[0])
	}
	command := func(argv ...string) *exec.Cmd {
		cmd := exec.CommandContext(context.WithoutCancel(ctx), argv[0], argv[1:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		cmd.Env = slices.Concat(os.Environ(), env, []string{fmt.Sprint("DBLOCK_FENCE=", lock.Fence())})
		return cmd
	}

	cmd := command(r.argv...)
	tree, err := startTree(cmd)
	if errors.Is(err, syscall.ENOEXEC) { // a script with no #! line, which a shell would also give to sh
		cmd = command(append([]string{"/bin/sh", "--", cmd.Path}, r.argv[1:]...)...)
		tree, err = startTree(cmd)
	}
	if err != nil {
		return cannotStart(err)
	}
	defer tree.close()
	exited := make(chan int, 1)
	go func() { exited <- tree.wait() }()

	var hungUp time.Time
	for {
		select {
		case sig := <-r.signals:
			if sig == syscall.SIGHUP {
				hungUp = time.Now()
			} else {
				r.stopped = r.stopped || asksToStop(sig)
			}
			tree.forward(sig)
		case <-ctx.Done():
			r.stopTree(ctx, tree)
			<-exited
			return ended(context.Cause(ctx))
		case code := <-exited:
			// A command that goes on for long after a hang-up took it for a request to reload.
			r.stopped = r.stopped || time.Since(hungUp) < 2*time.Second
			result := r.exitOf(code)
			if r.stopped || code == signalCode(syscall.SIGKILL) {
				// A script that is cut short leaves its steps running, and the lock is about to be released.
				r.stopTree(ctx, tree)
			}
			return result
		}
	}
}

// stopTree ends the command and its descendants. They have a TTL to heed SIGTERM while the lock lasts, and a
// twentieth of it once ctx has ended, which happens a tenth of the TTL before the lock can be granted again.
func (r *runner) stopTree(ctx context.Context, tree *tree) {
	ttl := time.Duration(r.ttl)
	lasting, cancel := async.Linger(ctx, ttl/20)
	defer cancel()
	grace, cancel := context.WithTimeout(lasting, ttl)
	defer cancel()
	tree.signal(syscall.SIGTERM)
	for tree.alive() && async.Sleep(grace, 10*time.Millisecond) {
		continue
	}
	tree.signal(syscall.SIGKILL)
}

func asksToStop(sig os.Signal) bool {
	return sig == syscall.SIGTERM || sig == syscall.SIGHUP || sig == syscall.SIGINT
}

// exitCode returns a process's exit code as a shell gives it.
func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return signalCode(status.Signal())
	}
	return status.ExitStatus()
}

func (r *runner) exitOf(code int) error {
	if code == 0 {
		return nil
	}
	if r.given("once") && !r.stopped {
		// A host that shuts down signals every process, and the command may have had its signal first.
		select {
		case sig := <-r.signals:
			r.stopped = asksToStop(sig)
		case <-time.After(100 * time.Millisecond):
		}
	}
	return exit{code: code}
}
