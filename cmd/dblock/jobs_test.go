//go:build linux

package main_test

import (
	"bufio"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/testdb"
)

// daily returns a schedule for once a day, at a time as a zone's clocks show it.
func daily(t *testing.T, at time.Time, zone string) string {
	location, err := time.LoadLocation(zone)
	require.NoError(t, err)
	return at.In(location).Format("5 4 15 * * *")
}

func TestOnce(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	h.env = []string{"TZ=Asia/Kolkata"}
	for job, offset := range map[string]time.Duration{"early": 20 * time.Second, "late": -20 * time.Second} {
		once := []string{"run", "--once", daily(t, time.Now().Add(offset), "Asia/Kolkata"), job, "--", "sh", "-c", "echo ran; exit 5"}
		hosts := []*process{h.start(once...), h.start(once...), h.start(once...)}
		h.ElementsMatch([]result{{5, "ran\n", ""}, {}, {}, {}}, []result{hosts[0].finish(), hosts[1].finish(), hosts[2].finish(), h.run(once...)})
	}

	now := time.Now()
	h.fails(h.run("run", "--once", daily(t, now, "UTC"), "x", "--", "true"), 64, "CRON_TZ=")
	spec := "CRON_TZ=UTC " + daily(t, now, "UTC")
	first, _ := h.hold("--once", spec, "--ttl", "2")
	h.Equal(result{}, h.run("run", "-n", "--once", spec, "x", "--", "echo", "no"))
	other := daily(t, now.Add(time.Minute), "Asia/Kolkata")
	h.Equal(result{}, h.run("run", "--once", other, "x", "--", "echo", "overlap"), "a tick during a run is skipped")

	standby := h.start("run", "--once", spec, "x", "--", "echo", "taken over")
	h.awaitClaims(2)
	h.NoError(first.Process.Kill())
	first.wait()
	h.Equal(result{0, "taken over\n", ""}, standby.finish())
	h.fails(h.run("run", "--once", other, "x", "--", "true"), 0, "different time zones")
}

// once returns a line whose tick is at a time, and the name of that run.
func once(t *testing.T, at time.Time, rest ...string) (line []string, run string) {
	return append([]string{"run", "--once", daily(t, at, "UTC")}, rest...), at.UTC().Format(time.RFC3339)
}

func TestSteeringAJobOnEveryEngine(t *testing.T) {
	testdb.Each(t, func(t *testing.T, e testdb.Engine) {
		h, now := newHost(t, e), time.Now()
		const script = `echo $DBLOCK_RUN $DBLOCK_ATTEMPT; test -e mended`
		line, first := once(t, now.Add(-time.Minute), "--retries", "1", "job", "-c", script)
		h.Equal(result{1, first + " 1\n" + first + " 2\n", ""}, h.run(line...))
		h.Equal(result{}, h.run(line...))
		h.Regexp(`^JOB .*\njob +\d+ \d+ \d+ \* \* \* +no +`+first+` +failed +20`, h.run("jobs").stdout)
		for _, args := range []string{"jobs jbo", "pause jbo", "resume jbo", "retry jbo " + first, "retry job 1", "forget job 1"} {
			h.fails(h.run(strings.Fields(args)...), 1, "see 'dblock")
		}
		h.fails(h.run("runs", "jbo"), 0, `no job is named "jbo"`)

		h.Equal(`{"job":"job","state":"paused"}`+"\n", h.run("pause", "--json", "job").stdout)
		h.Contains(h.run("jobs", "--json").stdout, `"paused":true`)
		h.Contains(h.run("retry", "job", first).stdout, "is retrying")
		due := time.Now().Add(time.Second)
		line, _ = once(t, due, "job", "-c", script)
		h.Equal(result{}, h.run(line...))
		time.Sleep(time.Until(due))
		h.Equal(0, h.run("resume", "job").code)

		// The tick stays skipped, and the retry is made.
		h.NoError(os.WriteFile(h.dir+"/mended", nil, 0o600))
		r := h.run(line...)
		h.Equal(first+" 3\n", r.stdout)
		h.fails(r, 0, "unless the schedule has just changed")
		h.fails(h.run("retry", "job", first), 1, "has succeeded")
		h.Equal(0, h.run("forget", "job", first).code)
		h.NotContains(h.run("runs", "job").stdout, first)
	})
}

func TestTheHistoryShowsATickThatWasPaused(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	h.Equal(0, h.run("run", "--once", "* * * * * *", "job", "true").code)
	h.Equal(0, h.run("pause", "job").code)
	h.Eventually(func() bool { return strings.Contains(h.run("runs", "job").stdout, "had paused the job") }, time.Minute, 200*time.Millisecond)
	h.Contains(h.run("runs", "--json", "--skipped", "job").stdout, `"state":"skipped"`)
	h.NotContains(h.run("runs", "--json", "job").stdout, "skipped")
}

func TestAHostThatShutsDownLeavesItsRunToAStandby(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	line, _ := once(t, time.Now())
	first, _ := h.hold(line[1:]...)
	standby := h.start(append(line, "x", "echo", "taken over")...)
	h.awaitClaims(2)
	h.NoError(first.Process.Signal(syscall.SIGTERM))
	h.Equal(result{code: 143}, first.wait())
	h.Equal(result{0, "taken over\n", ""}, standby.finish())
}

func TestATerminalIsToldWhyNothingRan(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	line, _ := once(t, time.Now(), "x", "--", "false")
	h.Equal(result{code: 1}, h.run(line...))
	cmd := h.command(line...)
	terminal, err := pty.Start(cmd)
	h.NoError(err)
	defer terminal.Close()
	h.Regexp(`nothing was run: the run \S+ failed on .*dblock retry`, (&process{stdout: bufio.NewReader(terminal)}).line())
	h.NoError(cmd.Wait())
}

func TestALateStart(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	h.env = []string{"TZ=Asia/Kolkata"}
	at := time.Now().Add(-13 * time.Hour)
	line := []string{"run", "--once", daily(t, at, "Asia/Kolkata"), "x", "-c", "echo $DBLOCK_RUN"}
	h.fails(h.run(line...), 64, "--late")
	h.fails(h.run(append(line, "--late", "12h")...), 64, "no tick within --late")
	h.Equal(result{0, at.UTC().Format(time.RFC3339) + "\n", ""}, h.run(append(line, "--late", "14h")...))
	h.Equal(result{}, h.run(append(line, "--late", "14h")...))

	h.env = nil // an operator elsewhere sees the hosts' ticks
	h.Contains(h.run("jobs", "--json").stdout, `"next":"`+at.Add(24*time.Hour).UTC().Format(time.RFC3339))
}

func TestNext(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	h.env = []string{"DBLOCK_URL="}
	h.Equal(result{0, "2027-04-29T22:00:00Z  2027-04-30T01:00:00+03:00  Fri EEST\n2027-04-29T23:00:00Z  2027-04-30T02:00:00+03:00  Fri EEST\n", ""},
		h.run("next", "CRON_TZ=Africa/Cairo 0 * * * fri", "--from", "2027-04-27", "-n", "2"))
	h.Equal(`[{"utc":"2027-01-03T09:00:00Z","local":"2027-01-03T09:00:00Z"}]`+"\n", h.run("next", "--json", "-n1", "--from", "2027-01-01 00:00:00+01:00", "0 9 * * 7").stdout)
	h.fails(h.run("next", "0 9 1-7 * */7"), 64, "cron(8)")
	h.fails(h.run("next", "0", "9"), 64, "in quotes")
	h.fails(h.run("next", "@daily", "--from", "soon"), 64, "such as")
	h.fails(h.run("next", "@daily", "-n", "0"), 64, "from 1 to")
}
