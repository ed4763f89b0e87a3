//go:build linux

package main_test

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestFlocksLinesWorkAsTyped(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	h.NoError(os.WriteFile(h.dir+"/script", []byte(`echo "$@"`), 0o700))
	for _, line := range []string{
		"/var/lock/x echo -n a -- b", "-xn x ./script a -- b", "-e -o --timeout 1.5 x echo a -- b", "--nb --exclusive -w5 -E3 -- x echo a -- b",
		"x --nonblocking -- echo a -- b", "x -c script", "--command script x", "--wait=1 --close x --command script",
	} {
		args := strings.Fields(line)
		if i := slices.Index(args, "script"); i >= 0 {
			args[i] = "echo a -- b | cat"
		}
		r := h.run(append([]string{"run"}, args...)...)
		h.Equal(result{0, "a -- b", ""}, result{r.code, strings.TrimSpace(r.stdout), r.stderr}, line)
	}
	h.fails(h.run("run", "--verbose", "x", "true"), 0, "getting the lock took")
	for _, args := range [][]string{{"--version"}, {"run", "-V"}} {
		h.Regexp(`^dblock version \S+\n$`, h.run(args...).stdout)
	}
	h.Contains(h.run("run", "x", "--help").stdout, "Usage:")

	h.hold("-x", "-s")
	h.Equal(0, h.run("run", "-ns", "x", "true").code)
	h.Equal(result{code: 1}, h.run("run", "-s", "-x", "-n", "-w", "600", "x", "true"))
	for says, line := range map[string]string{
		"file descriptor": "-n 9", "renew the lock": "-F x true", "when the command exits": "-u 9", "in quotes": "x -c echo a", "need --once": "--retries 1 x true",
	} {
		h.fails(h.run(strings.Fields("run "+line)...), 64, says)
	}
}

func TestOrphansAreReaped(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	p := h.start("run", "x", "--", "sh", "-c", `for i in $(seq 20); do (true & echo $!); done; cat; exit 7`)
	for range 20 {
		orphan := "/proc/" + p.line()
		h.Eventually(func() bool { _, err := os.Stat(orphan); return err != nil }, 30*time.Second, 10*time.Millisecond)
	}
	h.Equal(result{code: 7}, p.finish())
}

// Each line is given to sh as cron gives it, with cron's PATH, but with a tick that is now.
func TestTheManualsCrontabLines(t *testing.T) {
	t.Parallel()
	for _, page := range []string{"../../README.md", "../../docs/cli.md"} {
		h := newHost(t, testdb.SQLite)
		h.NoError(os.Symlink(binary, h.dir+"/dblock"))
		for _, name := range []string{"backup", "sync-orders"} {
			h.NoError(os.WriteFile(h.dir+"/"+name, []byte(`echo >> "$HOME/ran"`), 0o700))
		}
		text, err := os.ReadFile(page)
		h.NoError(err)
		lines := regexp.MustCompile(`(?m)^((?:[\d*/]+ ){4}[\d*]) (.*dblock run.*)$`).FindAllStringSubmatch(string(text), -1)
		h.NotEmpty(lines)
		for _, line := range lines {
			h.NotContains(line[2], "%")
			h.Contains(line[2], "--once '"+line[1]+"'")
			cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", strings.NewReplacer("/usr/local/bin", h.dir, line[1], "* * * * *").Replace(line[2]))
			cmd.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + h.dir, "DBLOCK_URL=" + h.d.URL}
			out, err := cmd.CombinedOutput()
			h.NoError(err, string(out))
			h.Empty(out)
		}
		ran, err := os.ReadFile(h.dir + "/ran")
		h.NoError(err)
		h.Len(ran, len(lines))
	}
}
