package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/dblock/dblock"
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
func (r *runner) execute(ctx context.Context, lock *dblock.Lock) error {
	if r.begin(); ctx.Err() != nil {
		if cause := context.Cause(ctx); errors.Is(cause, dblock.ErrLost) {
			return ended(cause)
		}
		return context.Cause(ctx) // a signal came with the grant
	}
	cmd := exec.CommandContext(context.WithoutCancel(ctx), r.argv[0], r.argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), fmt.Sprint("DBLOCK_FENCE=", lock.Fence()))

	runtime.LockOSThread() // on Linux the command dies with the thread that started it
	defer runtime.UnlockOSThread()
	tree, err := startTree(cmd)
	if err != nil {
		return cannotStart(err)
	}
	defer tree.close()
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // the state is read below
	}()

	for {
		select {
		case sig := <-r.signals:
			tree.forward(sig)
		case <-ctx.Done():
			// The context ends a tenth of the TTL before the lock can be granted again.
			tree.signal(syscall.SIGTERM)
			for end := time.Now().Add(time.Duration(r.ttl) / 20); time.Now().Before(end) && tree.alive(); {
				time.Sleep(min(time.Until(end), 10*time.Millisecond))
			}
			tree.signal(syscall.SIGKILL)
			<-exited
			return ended(context.Cause(ctx))
		case <-exited:
			if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return exit{code: signalCode(status.Signal())}
			}
			if code := cmd.ProcessState.ExitCode(); code != 0 {
				return exit{code: code}
			}
			return nil
		}
	}
}
