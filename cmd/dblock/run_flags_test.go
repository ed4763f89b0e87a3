//go:build linux

package main_test

import (
	"os"
	"strings"
	"testing"
)

func TestFlocksLinesWorkAsTyped(t *testing.T) {
	host := onSQLite(t)
	host.NoError(os.WriteFile(host.path("script"), []byte(`echo "$@"`), 0o700))
	const pipeline = "echo a -- b | cat"
	for _, args := range [][]string{
		strings.Fields("/var/lock/x echo -n a -- b"),
		strings.Fields("-xn x ./script a -- b"),
		strings.Fields("-e -o --timeout 1.5 x echo a -- b"),
		strings.Fields("--nb --exclusive -w5 -E3 -- x echo a -- b"),
		strings.Fields("x --nonblocking -- echo a -- b"),
		{"x", "-c", pipeline},
		{"--command", pipeline, "x"},
		{"--wait=1", "--close", "x", "--command", pipeline},
	} {
		got := host.run(append([]string{"run"}, args...)...)
		got.stdout = strings.TrimSpace(got.stdout)
		host.Equal(result{stdout: "a -- b"}, got, "%q", args)
	}

	host.explains(host.run("run", "--verbose", "x", "true"), 0, "getting the lock took")
	host.Regexp(`^dblock version \S+\n$`, host.stdout("--version"))
	host.Regexp(`^dblock version \S+\n$`, host.stdout("run", "-V"))
	host.Contains(host.stdout("run", "x", "--help"), "Usage:")

	// Of -s and -x the last one counts, and -n overrides -w.
	host.hold("-x", "-s")
	host.succeeds("run", "-ns", "x", "true")
	host.Equal(result{code: 1}, host.run("run", "-s", "-x", "-n", "-w", "600", "x", "true"))

	for commandLine, explanation := range map[string]string{
		"run -n 9":               "file descriptor",
		"run -F x true":          "renew the lock",
		"run -u 9":               "when the command exits",
		"run x -c echo a":        "in quotes",
		"run --retries 1 x true": "need --once",
	} {
		host.explains(host.run(strings.Fields(commandLine)...), 64, explanation)
	}
}
