package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock"
)

// A runner is one "dblock run".
type runner struct {
	runFlags
	name string
	argv []string

	began   time.Time
	signals chan os.Signal
	// interrupt ends the wait. While waiting is not nil, a signal does that. Otherwise signals are the command's.
	interrupt context.CancelCauseFunc
	waiting   func()
	// granted is called when the lock has been had.
	granted func()
	// stopped is set if the command ended after a signal that asked for that.
	stopped bool
}

func runCommand(t *target) *cobra.Command {
	r := &runner{granted: func() {}}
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
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if r.name, r.argv, err = r.parse(cmd.Flags(), args); err != nil {
				return err
			}
			return r.run(cmd.Context(), t)
		},
	}
	cmd.SetVersionTemplate("dblock version {{.Version}}\n")
	r.define(cmd.Flags())
	return cmd
}

func (r *runner) run(ctx context.Context, t *target) error {
	body := r.locked
	if r.began = time.Now(); r.given("once") {
		tick, err := r.currentTick(r.began)
		if err != nil {
			return err
		}
		body = tick.run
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
	ctx, r.interrupt = context.WithCancelCause(ctx)
	defer r.interrupt(nil)
	r.await()
	defer r.proceed()

	s, err := t.open(ctx, true, dblock.WithDefaultTTL(time.Duration(r.ttl)))
	if err == nil {
		defer s.close()
		if onTerminal() || r.verbose {
			announcer := time.AfterFunc(time.Second, func() { r.announce(ctx, s.Store) })
			defer announcer.Stop()
			r.granted = func() { announcer.Stop() }
		}
		err = body(ctx, s.Store)
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, dblock.ErrHeld) && r.verbose:
		return exit{r.heldCode, fmt.Errorf("%q is held", r.name)}
	case errors.Is(err, dblock.ErrHeld):
		return exit{code: r.heldCode}
	}
	return failure(err)
}

// await has a signal end the wait, until proceed is called.
func (r *runner) await() {
	r.proceed()
	over := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		select {
		case sig := <-r.signals:
			r.interrupt(exit{code: signalCode(sig)})
		case <-over:
		}
	})
	r.waiting = func() {
		close(over)
		wg.Wait()
	}
}

func (r *runner) proceed() {
	if r.waiting != nil {
		r.waiting()
		r.waiting = nil
	}
}

func (r *runner) announce(ctx context.Context, store *dblock.Store) {
	holders, _ := store.Holders(ctx, r.name) // it is only a courtesy
	for _, h := range holders {
		say("waiting for %q, held by %s since %s%s", r.name, h.Owner, clock(h.Since), strings.TrimSuffix(": "+h.Note, ": "))
	}
}

func (r *runner) locked(ctx context.Context, store *dblock.Store) error {
	var result error
	err := store.Do(ctx, r.name, func(ctx context.Context, lock *dblock.Lock) error {
		result = r.execute(ctx, lock)
		return nil
	}, r.lockOptions()...)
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
