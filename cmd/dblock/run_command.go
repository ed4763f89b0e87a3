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

const (
	// hangUpWindow is how soon after SIGHUP the command must exit to count as stopped by it.
	// A command that goes on for longer has taken the signal as a request to reload.
	hangUpWindow = 2 * time.Second
	// lateSignalWait is how long dblock waits for a signal of its own after the command has failed under --once.
	lateSignalWait = 100 * time.Millisecond
	// exitPollInterval is how often dblock looks whether the processes that it has asked to stop have gone.
	exitPollInterval = 10 * time.Millisecond
)

// findCommand gives an error if the command does not exist, or may not be run.
func findCommand(name string) error {
	if _, err := exec.LookPath(name); err != nil {
		return cannotStartError(err)
	}
	return nil
}

func cannotStartError(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitError{code: exitNoCommand, cause: err}
	}
	return exitError{code: exitCannotRun, cause: err}
}

// runCommand runs the command for no longer than ctx lasts, which is the lock's context. Any error is an exitError.
func (r *runner) runCommand(ctx context.Context, lock *dblock.Lock, extraEnv ...string) error {
	if r.waitNotice != nil {
		r.waitNotice.Stop()
	}
	r.signals.routeToCommand()
	if ctx.Err() != nil {
		cause := context.Cause(ctx)
		if errors.Is(cause, dblock.ErrLost) {
			return lockEndedError(cause)
		}
		return cause // A signal has come together with the grant.
	}

	if r.flags.verbose {
		printStderrf("getting the lock took %.3f seconds; running %s", time.Since(r.startedAt).Seconds(), r.argv[0])
	}
	env := slices.Concat(os.Environ(), extraEnv, []string{fmt.Sprint("DBLOCK_FENCE=", lock.Fence())})
	tree, err := startCommand(ctx, r.argv, env)
	if err != nil {
		return cannotStartError(err)
	}
	defer tree.close()
	return r.supervise(ctx, tree)
}

// startCommand starts argv with dblock's standard streams.
func startCommand(ctx context.Context, argv, env []string) (*processTree, error) {
	newCmd := func(argv []string) *exec.Cmd {
		// The end of ctx must not kill the command at once, since stopTree gives it time to stop by itself.
		cmd := exec.CommandContext(context.WithoutCancel(ctx), argv[0], argv[1:]...)
		cmd.Stdin = os.Stdin
		cmd.Stdout = os.Stdout
		cmd.Stderr = os.Stderr
		cmd.Env = env
		return cmd
	}

	cmd := newCmd(argv)
	tree, err := startTree(cmd)
	if errors.Is(err, syscall.ENOEXEC) {
		// The file is a script with no #! line, which a shell would also give to sh.
		shellArgv := append([]string{"/bin/sh", "--", cmd.Path}, argv[1:]...)
		return startTree(newCmd(shellArgv))
	}
	return tree, err
}

// supervise passes signals on to the command until it exits, and stops it if ctx ends first.
func (r *runner) supervise(ctx context.Context, tree *processTree) error {
	exited := make(chan int, 1)
	go func() { exited <- tree.wait() }()

	var lastHangUp time.Time
	for {
		select {
		case sig := <-r.signals.received:
			if sig == syscall.SIGHUP {
				lastHangUp = time.Now()
			} else if asksToStop(sig) {
				r.stopRequested = true
			}
			tree.forward(sig)

		case <-ctx.Done():
			r.stopTree(ctx, tree)
			<-exited
			return lockEndedError(context.Cause(ctx))

		case code := <-exited:
			if time.Since(lastHangUp) < hangUpWindow {
				r.stopRequested = true
			}
			return r.afterExit(ctx, tree, code)
		}
	}
}

// afterExit cleans up after a command that has exited while the lock was held, and returns its result.
func (r *runner) afterExit(ctx context.Context, tree *processTree, code int) error {
	if code != 0 && r.flags.given("once") && !r.stopRequested {
		// A host that shuts down signals every process, and the command may have had its signal before dblock.
		// The attempt must then count as interrupted rather than as failed.
		select {
		case sig := <-r.signals.received:
			r.stopRequested = asksToStop(sig)
		case <-time.After(lateSignalWait):
		}
	}

	if r.stopRequested || code == signalExitCode(syscall.SIGKILL) {
		// A script that is cut short leaves its steps running, and the lock is about to be released.
		r.stopTree(ctx, tree)
	}

	if code == 0 {
		return nil
	}
	return exitError{code: code}
}

// stopTree ends the command and its descendants, first with SIGTERM and then with SIGKILL.
//
// While the lock lasts, the processes have a whole TTL to heed SIGTERM. Once ctx has ended they have a twentieth of the TTL.
// That is safe because ctx ends a tenth of the TTL before the lock can be granted again.
func (r *runner) stopTree(ctx context.Context, tree *processTree) {
	ttl := r.flags.ttl.value
	untilUnsafe, cancelUntilUnsafe := async.Linger(ctx, ttl/20)
	defer cancelUntilUnsafe()
	grace, cancelGrace := context.WithTimeout(untilUnsafe, ttl)
	defer cancelGrace()

	tree.signal(syscall.SIGTERM)
	for tree.alive() {
		if !async.Sleep(grace, exitPollInterval) {
			break
		}
	}
	tree.signal(syscall.SIGKILL)
}
