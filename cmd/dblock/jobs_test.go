//go:build linux

package main_test

import (
	"os"
	"strings"
	"testing"
	"time"
)

func TestSteeringAJobOnEveryEngine(t *testing.T) {
	onEachEngine(t, func(host testHost) {
		// The job fails until the file "mended" exists, so its first run uses up both attempts.
		const script = `echo $DBLOCK_RUN $DBLOCK_ATTEMPT; test -e mended`
		firstTick := time.Now().Add(-time.Minute)
		firstRun := runName(firstTick)
		firstArgs := host.onceAt(firstTick, "--retries", "1", "job", "-c", script)
		host.Equal(result{code: 1, stdout: firstRun + " 1\n" + firstRun + " 2\n"}, host.run(firstArgs...))
		host.printsNothing(firstArgs...)
		host.Regexp(`^JOB .*\njob +\d+ \d+ \d+ \* \* \* +no +`+firstRun+` +failed +20`, host.stdout("jobs"))

		// A mistyped job or run is pointed out.
		mistyped := []string{"jobs jbo", "pause jbo", "resume jbo", "retry jbo " + firstRun, "retry job 1", "forget job 1"}
		for _, commandLine := range mistyped {
			host.explains(host.run(strings.Fields(commandLine)...), 1, "see 'dblock")
		}
		host.explains(host.run("runs", "jbo"), 0, `no job is named "jbo"`)

		// While the job is paused, neither a retry nor a new tick runs.
		host.Equal(`{"job":"job","state":"paused"}`+"\n", host.stdout("pause", "--json", "job"))
		host.Contains(host.stdout("jobs", "--json"), `"paused":true`)
		host.Contains(host.stdout("retry", "job", firstRun), "is retrying")
		secondTick := time.Now().Add(time.Second)
		secondArgs := host.onceAt(secondTick, "job", "-c", script)
		host.printsNothing(secondArgs...)
		time.Sleep(time.Until(secondTick))
		host.succeeds("resume", "job")

		// After the pause, that tick stays skipped, and the retry is made.
		host.NoError(os.WriteFile(host.path("mended"), nil, 0o600))
		retried := host.run(secondArgs...)
		host.Equal(firstRun+" 3\n", retried.stdout)
		host.explains(retried, 0, "unless the schedule has just changed")

		host.explains(host.run("retry", "job", firstRun), 1, "has succeeded")
		host.succeeds("forget", "job", firstRun)
		host.NotContains(host.stdout("runs", "job"), firstRun)
	})
}

func TestTheHistoryShowsATickThatWasPaused(t *testing.T) {
	host := onSQLite(t)
	host.succeeds("run", "--once", "* * * * * *", "job", "true")
	host.succeeds("pause", "job")

	host.awaitOutput("had paused the job", "runs", "job")
	host.Contains(host.stdout("runs", "--json", "--skipped", "job"), `"state":"skipped"`)
	host.NotContains(host.stdout("runs", "--json", "job"), "skipped")
}
