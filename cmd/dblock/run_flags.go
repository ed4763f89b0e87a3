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

const (
	defaultTTL = 30 * time.Second
	// maxLate is how long a run is remembered. A start that came later than that could repeat the run.
	maxLate = 30 * 24 * time.Hour
)

// runFlags are the flags of "dblock run".
type runFlags struct {
	set *pflag.FlagSet

	// These are flock(1)'s.
	nonblock     bool
	wait         durationFlag
	shared       bool
	heldExitCode int
	script       string
	verbose      bool

	// These are for the lock.
	ttl     durationFlag
	maxHold durationFlag
	limit   int
	note    string

	// These are for a crontab line.
	cronSpec string
	late     durationFlag
	retries  int
}

// given reports whether the user has given a flag, whatever its value.
func (f *runFlags) given(name string) bool { return f.set.Changed(name) }

// flagAliases maps flock(1)'s other spellings to the flags that they stand for.
var flagAliases = map[string]string{"nb": "nonblock", "nonblocking": "nonblock", "timeout": "wait"}

func (f *runFlags) define(set *pflag.FlagSet) {
	f.set = set
	set.SetInterspersed(false) // Otherwise the command's flags would be taken for dblock's.
	set.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(flagAliases[name], name))
	})
	f.defineFlockFlags(set)

	f.ttl.value = defaultTTL
	set.Var(&f.ttl, "ttl", "how long the lock outlives a host that dies")
	set.Var(&f.maxHold, "max-hold", "stop the command after this long")
	set.IntVar(&f.limit, "limit", 1, "let this many run at once")
	set.StringVar(&f.note, "note", "", "text for 'dblock list' to show")

	set.StringVar(&f.cronSpec, "once", "", "run once across all hosts for each tick of this cron `schedule`")
	set.Var(&f.late, "late", "with --once, how long after its tick this may have been started")
	set.IntVar(&f.retries, "retries", 0, "with --once, run a command that fails up to this many more times")
}

// defineFlockFlags defines every flag of flock(1), so that "flock" in a script can become "dblock run".
func (f *runFlags) defineFlockFlags(set *pflag.FlagSet) {
	set.BoolVarP(&f.nonblock, "nonblock", "n", false, "do not wait for the lock (also --nb)")
	set.VarP(&f.wait, "wait", "w", "wait no longer than this, as in 30 or 30s (also --timeout)")
	set.IntVarP(&f.heldExitCode, "conflict-exit-code", "E", exitHeld, "the exit code if the lock is held")
	set.StringVarP(&f.script, "command", "c", "", "run this one `string` by the shell")
	set.BoolP("close", "o", false, "nothing: the command never inherits the lock")
	set.BoolVar(&f.verbose, "verbose", false, "say how long the lock took, or why nothing ran")
	set.BoolP("version", "V", false, "print the version")

	// Of -s, -x and -e, the last one counts.
	set.BoolVarP(&f.shared, "shared", "s", false, "take a shared lock")
	exclusive := func(string) error { return set.Set("shared", "false") }
	set.BoolFuncP("exclusive", "x", "take an exclusive lock, which is the default (also -e)", exclusive)
	set.BoolFuncP("e", "e", "", exclusive)

	// These two exist only so that they can be refused with a reason.
	set.BoolP("no-fork", "F", false, "")
	set.BoolP("unlock", "u", false, "")

	for _, name := range []string{"e", "no-fork", "unlock"} {
		set.Lookup(name).Hidden = true
	}
}

// parseArgs takes the arguments from the lock's name on, and returns that name and the command.
// As with flock(1), more flags may stand between the two.
func (f *runFlags) parseArgs(args []string) (name string, argv []string, err error) {
	hasName := len(args) > 0
	if hasName {
		if err := f.set.Parse(args[1:]); err != nil {
			return "", nil, err
		}
		name = args[0]
		argv = f.set.Args()
	}
	if f.given("help") {
		return "", nil, pflag.ErrHelp
	}
	if err := f.checkFlockFlags(); err != nil {
		return "", nil, err
	}

	if f.given("command") && hasName {
		if len(argv) > 0 {
			return "", nil, usageErrorf("-c takes the whole command as one argument: put it in quotes")
		}
		argv = shellCommand(f.script)
	}
	if len(argv) == 0 {
		return "", nil, missingCommandError(name)
	}
	return name, argv, f.checkValues()
}

// checkFlockFlags refuses those of flock(1)'s flags that make no sense for a lease.
func (f *runFlags) checkFlockFlags() error {
	if f.given("no-fork") {
		return usageErrorf("-F cannot apply: dblock has to stay beside the command, to renew the lock")
	}
	if f.given("unlock") {
		return usageErrorf("-u cannot apply: the lock is released when the command exits, or by 'dblock release'")
	}
	return nil
}

// missingCommandError explains a line with no command. To flock(1), a number by itself would be a file descriptor.
func missingCommandError(name string) error {
	if _, err := strconv.Atoi(name); err == nil {
		return usageErrorf("a file descriptor cannot apply: the lock is a lease, " +
			"which dblock renews only while it runs a command, so give a name and a command")
	}
	return usageErrorf("give a lock's name and a command: dblock run [flags] NAME COMMAND...")
}

func (f *runFlags) checkValues() error {
	once := f.given("once")
	switch {
	case f.heldExitCode < 0 || f.heldExitCode > 255:
		return usageErrorf("-E is %d: it must be from 0 to 255", f.heldExitCode)
	case once && (f.shared || f.given("limit")):
		return usageErrorf("--once cannot be combined with -s or --limit")
	case !once && (f.given("late") || f.given("retries")):
		return usageErrorf("--late and --retries need --once")
	case f.retries < 0:
		return usageErrorf("--retries is %d: it must not be negative", f.retries)
	case f.late.value > maxLate:
		return usageErrorf("--late is %s: it must be at most 720h, which is how long a run is remembered", f.late.value)
	}
	return nil
}

// shellCommand returns the command by which the user's shell runs a script.
func shellCommand(script string) []string {
	if runtime.GOOS == "windows" {
		return []string{"cmd", "/C", script}
	}
	return []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", script}
}

func (f *runFlags) lockOptions() []dblock.LockOption {
	opts := []dblock.LockOption{dblock.TTL(f.ttl.value), dblock.Note(f.note)}
	if f.nonblock { // As in flock(1), -n overrides -w.
		opts = append(opts, dblock.MaxWait(0))
	} else if f.given("wait") {
		opts = append(opts, dblock.MaxWait(f.wait.value))
	}
	if f.given("max-hold") {
		opts = append(opts, dblock.MaxHold(f.maxHold.value))
	}
	if f.shared {
		opts = append(opts, dblock.Shared())
	}
	if f.given("limit") {
		opts = append(opts, dblock.Limit(f.limit))
	}
	return opts
}
