package release

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestAMixedFleet(t *testing.T) {
	testdb.Slow(t)
	released, today := buildNodes(t)

	testdb.Each(t, func(t *testing.T, engine testdb.Engine) {
		t.Run("today's code upgrades the tables under the release", func(t *testing.T) {
			database := engine.New(t)
			oldNode := startNode(t, released, "old", database)
			newNode := startNode(t, today, "new", database)
			requireCooperation(t, oldNode, newNode)
		})

		t.Run("the release starts on today's tables", func(t *testing.T) {
			database := engine.New(t)
			newNode := startNode(t, today, "new", database)
			oldNode := startNode(t, released, "old", database)
			requireCooperation(t, newNode, oldNode)
		})

		t.Run("WithoutMigrations needs the tables upgraded first", func(t *testing.T) {
			database := engine.New(t)
			oldNode := startNode(t, released, "old", database)
			requireErrSchema(t, launchNode(t, today, "too early", database, "-without-migrations"))

			startNode(t, today, "migrator", database)
			newNode := startNode(t, today, "new", database, "-without-migrations")
			requireCooperation(t, oldNode, newNode)
		})

		if engine == testdb.SQLite { // it has no roles
			return
		}
		t.Run("a role without DDL rights needs the tables upgraded first", func(t *testing.T) {
			database := engine.New(t)
			oldNode := startNode(t, released, "old", database)
			_, limited := database.WithoutDDL(t)
			requireErrSchema(t, launchNode(t, today, "too early", limited))

			startNode(t, today, "migrator", database)
			_, limited = database.WithoutDDL(t)
			newNode := startNode(t, today, "new", limited)
			requireCooperation(t, oldNode, newNode)
		})
	})
}

func requireErrSchema(t *testing.T, n node) {
	t.Helper()
	require.Regexp(t, `^ErrSchema: .*run "dblock migrate`, n.readAnswer())
}

// requireCooperation checks that each node respects, and can read, all that the other does.
func requireCooperation(t *testing.T, a, b node) {
	requireMutualExclusion(t, a, b)
	requireSharedState(t, a, b)
	requireSharedState(t, b, a)
}

// requireMutualExclusion has both nodes add lines to a file that only a lock protects.
func requireMutualExclusion(t *testing.T, a, b node) {
	const linesEach = 15
	file := filepath.Join(t.TempDir(), "lines")
	require.NoError(t, os.WriteFile(file, nil, 0o600))

	// To be sure that the nodes contend, b holds the lock until a is in the wait queue.
	token := b.ask("take", "file")
	a.send("write-lines", file, fmt.Sprint(linesEach))
	holderThenWaiter := fmt.Sprintf("[%s:taken %s:]", b.owner, a.owner)
	deadline := time.Now().Add(time.Minute)
	for b.ask("holders", "file") != holderThenWaiter {
		require.True(t, time.Now().Before(deadline), "%s never stood in line behind %s", a.owner, b.owner)
		time.Sleep(5 * time.Millisecond)
	}
	b.do("free", "file", token)
	b.do("write-lines", file, fmt.Sprint(linesEach))
	require.Equal(t, "done", a.readAnswer())

	text, err := os.ReadFile(file)
	require.NoError(t, err)
	var lastFence int64
	linesByOwner := map[string]int{}
	for line := range strings.Lines(string(text)) {
		var fence int64
		var owner string
		_, err := fmt.Sscan(line, &fence, &owner)
		require.NoError(t, err)
		require.Greater(t, fence, lastFence)
		lastFence = fence
		linesByOwner[owner]++
	}
	want := map[string]int{a.owner: linesEach, b.owner: linesEach}
	require.Equal(t, want, linesByOwner, "two holders would overwrite each other's lines")
}

// requireSharedState checks that the second node carries on from whatever the first has stored.
func requireSharedState(t *testing.T, first, second node) {
	name := "by-" + first.owner

	// The second sees the first's lock, and can resume it.
	token := first.ask("take", name)
	require.Contains(t, second.ask("take", name), "lock is held")
	require.Equal(t, "["+first.owner+":taken]", second.ask("holders", name))
	second.do("free", name, token)

	// The second updates the first's record.
	require.Equal(t, first.owner+";", first.ask("append", name))
	require.Equal(t, first.owner+";"+second.owner+";", second.ask("append", name))

	// The second neither reaps nor repeats the first's runs, whether they have succeeded or failed.
	require.Equal(t, "true", first.ask("once", name, "1"))
	require.Equal(t, "true failed", first.ask("once", name, "2", "fail"))
	require.Equal(t, "0", second.ask("reap"))
	require.Equal(t, "false", second.ask("once", name, "1"))
	require.Equal(t, "false failed", second.ask("once", name, "2"))
	require.Equal(t, fmt.Sprintf("[2:failed:%[1]s:boom 1:succeeded:%[1]s:%[1]s]", first.owner), second.ask("runs", name))

	// The second repeats the first's response to an idempotent request.
	require.Equal(t, first.owner, first.ask("key", name))
	require.Equal(t, first.owner, second.ask("key", name))

	// The second catches a schedule up from where the first left off.
	tick, err := time.Parse(time.RFC3339, first.ask("tick", name+"-tick"))
	require.NoError(t, err)
	require.Equal(t, tick.Add(time.Second).Format(time.RFC3339), second.ask("tick", name+"-tick"))
}
