//go:build linux

package main_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/testdb"
)

// dailyAt returns a cron spec with one tick a day, at the time of day that a zone's clocks show at tick.
func (h testHost) dailyAt(tick time.Time, zone string) string {
	location, err := time.LoadLocation(zone)
	h.NoError(err)
	const secondMinuteHour = "5 4 15"
	return tick.In(location).Format(secondMinuteHour) + " * * *"
}

// onceAt returns the arguments of a "dblock run --once" that has this tick.
func (h testHost) onceAt(tick time.Time, rest ...string) []string {
	return append([]string{"run", "--once", h.dailyAt(tick, "UTC")}, rest...)
}

// runName returns the name of a tick's run.
func runName(tick time.Time) string { return tick.UTC().Format(time.RFC3339) }

func TestOnce(t *testing.T) {
	const zone = "Asia/Kolkata"
	host := onSQLite(t).inZone(zone)

	// Whether cron fires early or late, one host runs the command, and the others exit 0 in silence.
	for job, offset := range map[string]time.Duration{"early": 20 * time.Second, "late": -20 * time.Second} {
		args := []string{"run", "--once", host.dailyAt(time.Now().Add(offset), zone), job, "--", "sh", "-c", "echo ran; exit 5"}
		together := []*process{host.start(args...), host.start(args...), host.start(args...)}
		var results []result
		for _, started := range together {
			results = append(results, started.finish())
		}
		results = append(results, host.run(args...))
		host.ElementsMatch([]result{{code: 5, stdout: "ran\n"}, {}, {}, {}}, results)
	}

	// A spec that is meant for another zone has no tick now, unless it names that zone.
	now := time.Now()
	host.explains(host.run("run", "--once", host.dailyAt(now, "UTC"), "x", "--", "true"), 64, "CRON_TZ=")
	spec := "CRON_TZ=UTC " + host.dailyAt(now, "UTC")
	first, _ := host.hold("--once", spec, "--ttl", "2")

	// While the run is under way, -n does not wait for it, and another tick is skipped.
	host.printsNothing("run", "-n", "--once", spec, "x", "--", "echo", "no")
	otherSpec := host.dailyAt(now.Add(time.Minute), zone)
	host.printsNothing("run", "--once", otherSpec, "x", "--", "echo", "overlap")

	// A host that stands by takes the run over from one that dies.
	standby := host.start("run", "--once", spec, "x", "--", "echo", "taken over")
	host.awaitClaims(2)
	host.NoError(first.Process.Kill())
	first.wait()
	host.Equal(result{stdout: "taken over\n"}, standby.finish())

	host.explains(host.run("run", "--once", otherSpec, "x", "--", "true"), 0, "different time zones")
}

func TestAHostThatShutsDownLeavesItsRunToAStandby(t *testing.T) {
	host := onSQLite(t)
	spec := host.dailyAt(time.Now(), "UTC")
	first, _ := host.hold("--once", spec)
	standby := host.start("run", "--once", spec, "x", "echo", "taken over")
	host.awaitClaims(2)

	host.NoError(first.Process.Signal(syscall.SIGTERM))
	host.Equal(result{code: 143}, first.wait())
	host.Equal(result{stdout: "taken over\n"}, standby.finish())
}

func TestATerminalIsToldWhyNothingRan(t *testing.T) {
	host := onSQLite(t)
	args := host.onceAt(time.Now(), "x", "--", "false")
	host.Equal(result{code: 1}, host.run(args...))

	again := host.startOnTerminal(host.command(args...))
	host.Regexp(`nothing was run: the run \S+ failed on .*dblock retry`, again.readLine())
	host.NoError(again.Wait())
}

func TestALateStart(t *testing.T) {
	const zone = "Asia/Kolkata"
	host := onSQLite(t).inZone(zone)
	tick := time.Now().Add(-13 * time.Hour)
	args := func(flags ...string) []string {
		return append([]string{"run", "--once", host.dailyAt(tick, zone), "x", "-c", "echo $DBLOCK_RUN"}, flags...)
	}
	host.explains(host.run(args()...), 64, "--late")
	host.explains(host.run(args("--late", "12h")...), 64, "no tick within --late")
	host.prints(runName(tick)+"\n", args("--late", "14h")...)
	host.printsNothing(args("--late", "14h")...)

	// An operator in another zone sees the hosts' ticks.
	nextTick := tick.Add(24 * time.Hour)
	host.Contains(host.inZone("UTC").stdout("jobs", "--json"), `"next":"`+runName(nextTick))
}

// crontabLinePattern matches a crontab line that calls "dblock run". Its groups are the cron spec and the command.
var crontabLinePattern = regexp.MustCompile(`(?m)^((?:[\d*/]+ ){4}[\d*]) (.*dblock run.*)$`)

func TestTheManualsCrontabLines(t *testing.T) {
	t.Parallel()
	for _, page := range []string{"../../README.md", "../../docs/cli.md"} {
		host := newHost(t, testdb.SQLite)
		host.NoError(os.Symlink(binaryPath, host.path("dblock")))
		for _, program := range []string{"backup", "sync-orders"} {
			host.NoError(os.WriteFile(host.path(program), []byte(`echo >> "$HOME/ran"`), 0o700))
		}

		text, err := os.ReadFile(page)
		host.NoError(err)
		matches := crontabLinePattern.FindAllStringSubmatch(string(text), -1)
		host.NotEmpty(matches)
		for _, match := range matches {
			checkCrontabLine(host, match[1], match[2])
		}

		// Each run has added one byte to the file.
		ran, err := os.ReadFile(host.path("ran"))
		host.NoError(err)
		host.Len(ran, len(matches))
	}
}

// checkCrontabLine gives the command to sh as cron would, with cron's PATH, but with a tick that is now.
func checkCrontabLine(host testHost, spec, command string) {
	host.NotContains(command, "%", "cron reads it as a line break")
	host.Contains(command, "--once '"+spec+"'")

	command = strings.NewReplacer("/usr/local/bin", host.dir, spec, "* * * * *").Replace(command)
	shell := exec.CommandContext(host.t.Context(), "/bin/sh", "-c", command)
	shell.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + host.dir, "DBLOCK_URL=" + host.database.URL}
	out, err := shell.CombinedOutput()
	host.NoError(err, string(out))
	host.Empty(out)
}
