package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock"
)

func newRunCommand(db *database) *cobra.Command {
	r := &runner{}
	cmd := &cobra.Command{
		Use:   "run [flags] NAME [--] COMMAND...",
		Short: "Run a command while holding a lock: flock(1) across machines",
		Long: `Run a command while holding a lock: flock(1) across machines, with its flags.

The command is run directly, or by the shell with -c, with the lock's fence in
DBLOCK_FENCE. Signals are passed on. If the lock is about to be lost, the command
and its children get SIGTERM, and SIGKILL a twentieth of the TTL later.

With --once and a crontab line's own schedule, the command runs on one host for
each tick, which is in DBLOCK_RUN. The others wait, in case that host dies or is
shut down, and exit 0 in silence. As in cron, the schedule is in this host's time
zone unless it starts with CRON_TZ=, which hosts in different zones must give.

Exit codes: the command's own (128+n for signal n); 1 or -E if the lock is held;
64 bad usage; 69 database out of reach; 75 lock lost; 124 --max-hold reached;
126 or 127 the command cannot start.`,
		Example: `  dblock run deploy ./deploy.sh
  dblock run -n -E 0 cleanup find /srv/tmp -mtime +7 -delete
  dblock run --limit 3 -w 10m partner-api -c './fetch.sh | ./load.sh'
  30 2 * * * /usr/local/bin/dblock run --once '30 2 * * *' backup /usr/local/bin/backup`,
		Version: version(),
		RunE: func(cmd *cobra.Command, args []string) error {
			var err error
			r.name, r.argv, err = r.flags.parseArgs(args)
			if err != nil {
				return err
			}
			return r.run(cmd.Context(), db)
		},
	}
	cmd.SetVersionTemplate("dblock version {{.Version}}\n")
	r.flags.define(cmd.Flags())
	return cmd
}

// A runner is one "dblock run". In its comments, "the command" is the user's, which runs under the lock.
type runner struct {
	flags runFlags
	// name is the lock's name. Under --once it is also the job's.
	name string
	// argv is the command, with its arguments.
	argv []string

	startedAt time.Time
	signals   *signalRouter
	// waitNotice tells the user who has the lock, unless the grant comes first. It is nil if nobody would read that.
	waitNotice *time.Timer
	// stopRequested is set if dblock has had a signal that asks the command to stop.
	stopRequested bool
}

// waitNoticeDelay is how long dblock waits for a lock before it says who has it.
const waitNoticeDelay = time.Second

func (r *runner) run(ctx context.Context, db *database) error {
	r.startedAt = time.Now()
	work := r.runUnderLock
	if r.flags.given("once") {
		once, err := newOnceRunner(r)
		if err != nil {
			return err
		}
		work = once.runTick
	}

	// A host that lacks the command should not use up a tick, or a place in the wait queue.
	if err := findCommand(r.argv[0]); err != nil {
		return err
	}

	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	r.signals = catchSignals(interrupt)
	r.signals.routeToWait()
	defer r.signals.routeToCommand()

	store, closeStore, err := db.openStore(ctx, dblock.WithDefaultTTL(r.flags.ttl.value))
	if err != nil {
		return r.finalError(ctx, err)
	}
	defer closeStore()

	if r.explains() {
		r.waitNotice = time.AfterFunc(waitNoticeDelay, func() { r.printHolders(ctx, store) })
		defer r.waitNotice.Stop()
	}
	err = work(ctx, store)
	return r.finalError(ctx, err)
}

// explains reports whether dblock should say why it waits, or why nothing ran. Cron would mail such a remark.
func (r *runner) explains() bool { return r.flags.verbose || isTerminal(os.Stderr) }

// finalError gives the result of "dblock run" its exit code. ctx has ended if a signal has interrupted the wait.
func (r *runner) finalError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if !errors.Is(err, dblock.ErrHeld) {
		return withExitCode(err)
	}

	held := exitError{code: r.flags.heldExitCode}
	if r.flags.verbose {
		held.cause = fmt.Errorf("%q is held", r.name)
	}
	return held
}

// printHolders says who has the lock that this process is waiting for.
func (r *runner) printHolders(ctx context.Context, store *dblock.Store) {
	holders, _ := store.Holders(ctx, r.name) // The notice is only a courtesy, so an error is not worth reporting.
	for _, holder := range holders {
		note := strings.TrimSuffix(": "+holder.Note, ": ")
		printStderrf("waiting for %q, held by %s since %s%s", r.name, holder.Owner, formatTime(holder.Since), note)
	}
}

// runUnderLock takes the lock, runs the command, and releases the lock.
func (r *runner) runUnderLock(ctx context.Context, store *dblock.Store) error {
	var commandErr error
	lockErr := store.Do(ctx, r.name, func(ctx context.Context, lock *dblock.Lock) error {
		commandErr = r.runCommand(ctx, lock)
		return nil
	}, r.flags.lockOptions()...)

	// The loss of the lock matters more than the command's own exit code, but must not replace a message of dblock's.
	commandExit, _ := errors.AsType[exitError](commandErr)
	if commandExit.cause == nil && errors.Is(lockErr, dblock.ErrLost) {
		return lockEndedError(lockErr)
	}
	if commandErr != nil {
		return commandErr
	}
	return lockErr
}

// lockEndedError returns the error for a lock that has ended before the command did.
func lockEndedError(cause error) error {
	if errors.Is(cause, context.DeadlineExceeded) {
		return exitError{code: exitTimedOut, cause: errors.New("the command reached --max-hold")}
	}
	return exitError{code: exitLost, cause: cause}
}
