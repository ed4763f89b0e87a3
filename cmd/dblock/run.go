package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/dblock/dblock"
)

// A runner is one "dblock run".
type runner struct {
	name string
	argv []string

	nonblock, shared   bool
	wait, ttl, maxHold duration
	limit, heldCode    int
	note, once         string
	given              func(flag string) bool

	signals chan os.Signal
	// begin is called when the wait is over. From then on, signals are the command's.
	begin func()
}

func runCommand(t *target) *cobra.Command {
	r := &runner{ttl: duration(30 * time.Second)}
	cmd := &cobra.Command{
		Use:   "run [flags] NAME -- COMMAND...",
		Short: "Run a command while holding a lock: flock(1) across machines",
		Long: `Run a command while holding a lock: flock(1) across machines.

The command is run directly, not through a shell, with the lock's fence in
DBLOCK_FENCE. Signals are passed on. If the lock is about to be lost, the command
and its children get SIGTERM, and SIGKILL a twentieth of the TTL later.

With --once and a crontab line's own schedule, the command runs on one host for
each tick. The others wait, in case that host dies, and exit 0 in silence. As in
cron, the schedule is in this host's time zone unless it starts with CRON_TZ=.

Exit codes: the command's own (128+n for signal n); 1 or -E if the lock is held;
64 bad usage; 69 database out of reach; 75 lock lost; 124 --max-hold reached;
126 or 127 the command cannot start.`,
		Example: `  dblock run deploy -- ./deploy.sh
  dblock run -n -E 0 cleanup -- find /srv/tmp -mtime +7 -delete
  dblock run --limit 3 -w 10m partner-api -- ./sync.sh
  30 2 * * * dblock run --once '30 2 * * *' backup -- /usr/local/bin/backup`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return usage("give one lock name, then --, then the command: dblock run [flags] NAME -- COMMAND")
			}
			r.name, r.argv, r.given = args[0], args[1:], cmd.Flags().Changed
			return r.run(cmd.Context(), t)
		},
	}
	f := cmd.Flags()
	f.BoolVarP(&r.nonblock, "nonblock", "n", false, "do not wait for the lock")
	f.VarP(&r.wait, "wait", "w", "wait no longer than this, as in 30 or 30s")
	f.BoolVarP(&r.shared, "shared", "s", false, "take a shared lock")
	f.IntVarP(&r.heldCode, "conflict-exit-code", "E", exitHeld, "the exit code if the lock is held")
	f.Var(&r.ttl, "ttl", "how long the lock outlives a host that dies")
	f.Var(&r.maxHold, "max-hold", "stop the command after this long")
	f.IntVar(&r.limit, "limit", 1, "let this many run at once")
	f.StringVar(&r.note, "note", "", "text for 'dblock list' to show")
	f.StringVar(&r.once, "once", "", "run once across all hosts for each tick of this cron `schedule`")
	return cmd
}

func (r *runner) leaseOptions() []dblock.LeaseOption {
	opts := []dblock.LeaseOption{dblock.TTL(time.Duration(r.ttl)), dblock.Note(r.note)}
	if r.nonblock || r.given("wait") {
		opts = append(opts, dblock.MaxWait(time.Duration(r.wait)))
	}
	if r.given("max-hold") {
		opts = append(opts, dblock.MaxHold(time.Duration(r.maxHold)))
	}
	return opts
}

func (r *runner) run(ctx context.Context, t *target) error {
	switch {
	case r.heldCode < 0 || r.heldCode > 255:
		return usage("-E is %d: it must be from 0 to 255", r.heldCode)
	case r.nonblock && r.wait > 0:
		return usage("-n cannot be combined with -w")
	case r.given("once") && (r.shared || r.given("limit")):
		return usage("--once cannot be combined with -s or --limit")
	}
	body := r.locked
	if r.given("once") {
		tick, err := currentTick(r.once, time.Now())
		if err != nil {
			return err
		}
		body = tick.runBy(r)
	}
	// A host that lacks the command should not use up a tick, or a place in line.
	if err := findCommand(r.argv[0]); err != nil {
		return err
	}

	r.signals = make(chan os.Signal, 8)
	for _, sig := range forwarded {
		if !signal.Ignored(sig) { // as under nohup
			signal.Notify(r.signals, sig)
		}
	}
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	opened := make(chan *dblock.Store, 1)
	r.begin = r.whileWaiting(ctx, interrupt, opened)
	defer r.begin()

	s, err := t.open(ctx, true, dblock.WithDefaultTTL(time.Duration(r.ttl)))
	if err == nil {
		defer s.close()
		opened <- s.Store
		err = body(ctx, s.Store)
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, dblock.ErrHeld):
		return exit{code: r.heldCode}
	}
	return failure(err)
}

// whileWaiting has a signal end the wait, and tells a terminal who is in the way. The result stops that.
func (r *runner) whileWaiting(ctx context.Context, interrupt context.CancelCauseFunc, opened <-chan *dblock.Store) func() {
	waiting, stop := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		select {
		case sig := <-r.signals:
			interrupt(exit{code: signalCode(sig)})
		case <-waiting.Done():
		}
	})
	wg.Go(func() {
		select {
		case <-time.After(time.Second):
			if len(opened) > 0 && term.IsTerminal(int(os.Stderr.Fd())) {
				r.announce(waiting, <-opened)
			}
		case <-waiting.Done():
		}
	})
	return func() {
		stop()
		wg.Wait()
	}
}

func (r *runner) announce(ctx context.Context, store *dblock.Store) {
	holders, _ := store.Holders(ctx, r.name) // it is only a courtesy
	for _, h := range holders {
		say("waiting for %q, held by %s since %s%s", r.name, h.Owner, clock(h.Since), strings.TrimSuffix(": "+h.Note, ": "))
	}
}

func (r *runner) locked(ctx context.Context, store *dblock.Store) error {
	var opts []dblock.LockOption
	for _, o := range r.leaseOptions() {
		opts = append(opts, o)
	}
	if r.shared {
		opts = append(opts, dblock.Shared())
	}
	if r.given("limit") {
		opts = append(opts, dblock.Limit(r.limit))
	}
	var result error
	err := store.Do(ctx, r.name, func(ctx context.Context, lock *dblock.Lock) error {
		result = r.execute(ctx, lock)
		return nil
	}, opts...)
	if e, _ := errors.AsType[exit](result); e.err == nil && errors.Is(err, dblock.ErrLost) {
		return ended(err)
	}
	if result != nil {
		return result
	}
	return err
}

// ended gives the exit for a lock that did not last.
func ended(cause error) exit {
	if errors.Is(cause, context.DeadlineExceeded) {
		return exit{exitTimedOut, errors.New("the command reached --max-hold")}
	}
	return exit{exitLost, cause}
}
