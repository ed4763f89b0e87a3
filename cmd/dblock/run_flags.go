package main

import (
	"cmp"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/dblock/dblock"
)

// runFlags are those of "dblock run", which include flock(1)'s.
type runFlags struct {
	nonblock, shared, verbose bool
	wait, ttl, maxHold, late  duration
	limit, heldCode, retries  int
	note, once, script        string
	given                     func(flag string) bool
}

var aliases = map[string]string{"nb": "nonblock", "nonblocking": "nonblock", "timeout": "wait"}

func (o *runFlags) define(f *pflag.FlagSet) {
	o.ttl, o.given = duration(30*time.Second), f.Changed
	f.SetInterspersed(false) // or the command's flags would be taken for these
	f.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(aliases[name], name))
	})
	f.BoolVarP(&o.nonblock, "nonblock", "n", false, "do not wait for the lock (also --nb)")
	f.VarP(&o.wait, "wait", "w", "wait no longer than this, as in 30 or 30s (also --timeout)")
	f.BoolVarP(&o.shared, "shared", "s", false, "take a shared lock")
	exclusive := func(string) error { return f.Set("shared", "false") } // the last one counts
	f.BoolFuncP("exclusive", "x", "take an exclusive lock, which is the default (also -e)", exclusive)
	f.BoolFuncP("e", "e", "", exclusive)
	f.IntVarP(&o.heldCode, "conflict-exit-code", "E", exitHeld, "the exit code if the lock is held")
	f.StringVarP(&o.script, "command", "c", "", "run this one `string` by the shell")
	f.BoolP("close", "o", false, "nothing: the command never inherits the lock")
	f.BoolVar(&o.verbose, "verbose", false, "say how long the lock took, or why nothing ran")
	f.BoolP("version", "V", false, "print the version")
	f.BoolP("no-fork", "F", false, "")
	f.BoolP("unlock", "u", false, "")
	for _, name := range []string{"e", "no-fork", "unlock"} {
		f.Lookup(name).Hidden = true
	}

	f.Var(&o.ttl, "ttl", "how long the lock outlives a host that dies")
	f.Var(&o.maxHold, "max-hold", "stop the command after this long")
	f.IntVar(&o.limit, "limit", 1, "let this many run at once")
	f.StringVar(&o.note, "note", "", "text for 'dblock list' to show")
	f.StringVar(&o.once, "once", "", "run once across all hosts for each tick of this cron `schedule`")
	f.Var(&o.late, "late", "with --once, how long after its tick this may have been started")
	f.IntVar(&o.retries, "retries", 0, "with --once, run a command that fails up to this many more times")
}

// parse takes the arguments from the name on. More flags may stand between that and the command.
func (o *runFlags) parse(f *pflag.FlagSet, args []string) (name string, argv []string, err error) {
	if len(args) > 0 {
		if err := f.Parse(args[1:]); err != nil {
			return "", nil, err
		}
		name, argv = args[0], f.Args()
	}
	_, notNumber := strconv.Atoi(name)
	switch {
	case o.given("help"):
		err = pflag.ErrHelp
	case o.given("no-fork"):
		err = usage("-F cannot apply: dblock has to stay beside the command, to renew the lock")
	case o.given("unlock"):
		err = usage("-u cannot apply: the lock is released when the command exits, or by 'dblock release'")
	case o.given("command") && len(argv) > 0:
		err = usage("-c takes the whole command as one argument: put it in quotes")
	case o.given("command") && len(args) > 0:
		argv = shellCommand(o.script)
	case len(argv) == 0 && notNumber == nil:
		err = usage("a file descriptor cannot apply: the lock is a lease, which dblock renews only while it runs a command, so give a name and a command")
	case len(argv) == 0:
		err = usage("give a lock's name and a command: dblock run [flags] NAME COMMAND...")
	}
	return name, argv, cmp.Or(err, o.check())
}

func (o *runFlags) check() error {
	switch {
	case o.heldCode < 0 || o.heldCode > 255:
		return usage("-E is %d: it must be from 0 to 255", o.heldCode)
	case o.given("once") && (o.shared || o.given("limit")):
		return usage("--once cannot be combined with -s or --limit")
	case !o.given("once") && (o.given("late") || o.given("retries")):
		return usage("--late and --retries need --once")
	case o.retries < 0:
		return usage("--retries is %d: it must not be negative", o.retries)
	case time.Duration(o.late) > mostLate:
		return usage("--late is %s: it must be at most 720h, which is how long a run is remembered", &o.late)
	}
	return nil
}

func shellCommand(script string) []string {
	if runtime.GOOS == "windows" {
		return []string{"cmd", "/C", script}
	}
	return []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", script}
}

func (o *runFlags) lockOptions() []dblock.LockOption {
	opts := []dblock.LockOption{dblock.TTL(time.Duration(o.ttl)), dblock.Note(o.note)}
	if o.nonblock { // as in flock, it overrides -w
		opts = append(opts, dblock.MaxWait(0))
	} else if o.given("wait") {
		opts = append(opts, dblock.MaxWait(time.Duration(o.wait)))
	}
	if o.given("max-hold") {
		opts = append(opts, dblock.MaxHold(time.Duration(o.maxHold)))
	}
	if o.shared {
		opts = append(opts, dblock.Shared())
	}
	if o.given("limit") {
		opts = append(opts, dblock.Limit(o.limit))
	}
	return opts
}
