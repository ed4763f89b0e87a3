//go:build linux

package main_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dblock/dblock/internal/testing/testdb"
)

// binaryPath is the program under test. The tests run it as a user would.
var binaryPath string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "dblock-bin-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	defer testdb.StopShared()

	install := exec.CommandContext(context.Background(), "go", "install", ".")
	install.Env = append(os.Environ(), "GOBIN="+dir)
	if out, err := install.CombinedOutput(); err != nil {
		panic(string(out))
	}
	binaryPath = filepath.Join(dir, "dblock")
	m.Run()
}

func TestEveryCommandOnEveryEngine(t *testing.T) {
	onEachEngine(t, func(host testHost) {
		checkCommandsNeedTables(host)
		checkMigrateAndSchema(host)
		checkListAndRelease(host)
		checkRuns(host)
	})
}

func checkCommandsNeedTables(host testHost) {
	explanation := "dblock migrate"
	if host.database.Engine == testdb.SQLite {
		explanation = "unable to open"
	}
	host.explains(host.run("list"), 69, explanation)
	host.explains(host.run("runs", "x"), 69, explanation)
	host.explains(host.run("release", "x", "1"), 69, explanation)
	host.NoFileExists(host.database.Name())
}

func checkMigrateAndSchema(host testHost) {
	host.prints("The tables are up to date.\n", "migrate")
	host.Equal("[]\n", host.stdout("list", "--json"))

	script := host.stdout("schema", string(host.database.Engine), "--prefix", "other_")
	host.NoError(host.database.Script(script))
	host.succeeds("list", "--prefix", "other_")
}

func checkListAndRelease(host testHost) {
	const noteWithControls = "red\x1b[31m\u009b\nline"
	holder, fence := host.hold("--note", noteWithControls, "--ttl", "3")
	host.Equal(result{code: 1}, host.run("run", "-n", "x", "--", "echo", "no"))
	host.Equal(result{code: 9}, host.run("run", "-w", "0.1", "-E", "9", "x", "--", "echo", "no"))

	host.Regexp(`^NAME +STATE.*\nx +held +exclusive .*`+fence+`.* red\\x1b\[31m\\u009b\\nline\n$`, host.stdout("list"))
	host.Equal(noteWithControls, host.claims()[0].Note)
	host.NotContains(host.stdout("list", "--json"), "\u009b")

	host.explains(host.run("release", "x", "1"), 1, "no claim")
	host.printsNothing("release", "x", fence)
	host.explains(holder.wait(), 75, "lost")
}

func checkRuns(host testHost) {
	timedOut := host.run("run", "--once", "@every 10m", "--max-hold", "200ms", "job", "--", "sleep", "60")
	host.explains(timedOut, 124, "--max-hold")
	host.Regexp(`^RUN .*\n20\S+Z +failed +1 `, host.stdout("runs", "job"))
	host.Contains(host.stdout("runs", "--json", "job"), `"state":"failed"`)
}

func TestBadUsageIsExplained(t *testing.T) {
	host := onSQLite(t)
	host.succeeds("migrate")
	for commandLine, explanation := range map[string]string{
		"run x":                          "name and a command",
		"run --fast x -- true":           "unknown flag",
		"run -w soon x -- true":          "such as 30s",
		"run --ttl 1ms x -- true":        "100ms",
		"run -E 300 x -- true":           "0 to 255",
		"run -s --limit 2 x -- true":     "Shared",
		"run -s --once @daily x -- true": "--once cannot",
		"run --once @reboot x -- true":   "descriptor",
		"lst":                            "unknown command",
		"release x y":                    "not a number",
		"schema oracle":                  "unknown dialect",
		"list --url redis://127.0.0.1":   `"redis"`,
		"list --prefix a-b":              "identifier",
		"runs x --limit 0":               "at least 1",
	} {
		host.explains(host.run(strings.Fields(commandLine)...), 64, explanation)
	}
	host.explains(host.withEnv("DBLOCK_URL=").run("list"), 64, "DBLOCK_URL")
}

func TestShellCompletion(t *testing.T) {
	host := onSQLite(t)
	host.Contains(host.stdout("completion", "bash"), "__start_dblock")
	host.Contains(host.stdout("__complete", "schema", "p"), "postgres")
}
