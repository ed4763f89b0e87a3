//go:build linux

package soak

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/stretchr/testify/require"
)

const (
	anyToken = "` WHERE space = ?1 AND name = ?2 AND slot = ?3 AND ?4 IS NOT NULL`"
	live     = " AND state <> 0 AND expires > {now}"
	renewIf  = "sqliteRow + `" + live
)

// breaks are bugs that are put into a copy of the source as the workers are compiled, and what the checker must say of each.
var breaks = map[string]struct {
	says  string
	edits []edit
}{
	"release without the token check":           {"overlap", []edit{{"dialect/sqlite.go", "since + ?5))` + sqliteRow", "since + ?5))` + " + anyToken}}},
	"renewal of a claim that was taken over":    {"overlap", []edit{{"dialect/sqlite.go", renewIf + " AND ?6 IN (0, fence)", anyToken + " + `" + live}}},
	"the local deadline counted from the reply": {"overlap", []edit{{"internal/lease/acquire.go", "result.Fence, x.earliest,", "result.Fence, time.Now(),"}}},
	"a fence that restarts after reaping": {"did not rise", []edit{
		{"dialect/sqlite.go", "{now}, {now}, {now})` + takeOver", "{now}, 1, 1)` + takeOver"},
		{"dialect/sqlite.go", "WHERE ?14 - {now} BETWEEN", "WHERE false AND ?14 BETWEEN"},
	}},
	"a swap that ignores its version": {"not linearizable", []edit{{"dialect/records.go", "AND version = ?`", "AND ? IS NOT NULL`"}}},
}

// A serviceBreak is one of the same for an opt-in package, or for a default. It is looked for under one load, with only the faults that are named.
type serviceBreak struct {
	load, says string
	faults     []string
	// late is set if it shows only once the work has been drained.
	late  bool
	edits []edit
}

var serviceBreaks = map[string]serviceBreak{
	"a crash that counts as success": {"messages", "was lost", []string{"worker killed"}, true, []edit{
		{"internal/work/settle.go", "r.Completed || o.Ending == Succeeded:", "r.Completed || o.Ending == Succeeded || o.Ending == Crashed:"},
	}},
	"publishing outside the transaction": {"messages", "did not commit", nil, false, []edit{
		{"outbox/outbox.go", "_, err = b.db.In(tx).Insert(ctx, in)", "_ = in; go b.PublishNow(context.Background(), messages...)"},
	}},
	"a Complete that records nothing": {"messages", "wrote twice", nil, false, []edit{{"internal/work/sql.go", "SET completed = 1", "SET completed = 0"}}},
	"giving messages out in reverse":  {"messages", "out of order", nil, false, []edit{{"outbox/sql.go", "{among} ORDER BY seq`", "{among} ORDER BY seq DESC`"}}},
	"freeing a live consumer's messages": {"messages", "two handlers", nil, false, []edit{
		{"internal/optin/leases.go", "		if live == nil {", "		if gone = append(gone, holder); live == nil {"},
	}},
	"a late group that starts from the present": {"messages", "joined late", nil, true, []edit{
		{"outbox/history.go", "case p.takesJoins:", "case false:"},
	}},
	"a stop that refuses a job its next lock": {"locks", "graceful stop failed", []string{"graceful stop"}, false, []edit{
		{"shutdown.go", "if !startsWork && ctx", "if false && !startsWork && ctx"},
		{"internal/loop/loop.go", "case p.RefusedByStop(err):", "case false:"},
	}},
	"no connection kept for renewals": {"locks", "a full pool cost a lock", []string{"pool used up"}, false, []edit{
		{"internal/sqldb/reserve.go", "if db.keepsNone ||", "if true || db.keepsNone ||"},
	}},
	"a skipped undo":    {"sagas", "not conserved", nil, true, []edit{{"saga/progress.go", "if !p.Unknown {", "if true {"}}},
	"a missing barrier": {"sagas", "not conserved", nil, true, []edit{{"barrier/barrier.go", "return false, r.refuseIf(cancelled, ErrCancelled)", "return true, nil"}}},
	"an unfenced late write": {"sagas", "after its end", []string{"worker stopped"}, false, []edit{
		{"saga/sql.go", "state = ? AND holder = ? AND claims = ? AND version = ? AND mail = ?`", "COALESCE(?, ?, ?, ?, ?) IS NOT NULL`"},
		{"saga/sql.go", "case found == *save.from:", "default:"},
	}},
	"a commit sent before the decision is stored": {"xa", "not conserved", []string{"worker killed", "bank: request lost"}, true, []edit{
		{"xa/commit.go", "	d := decision{id: t.id,", "	if !slices.ContainsFunc(branches, func(b *Branch) bool { return b.on.carriesDecision() }) {\n return nil\n }\n d := decision{id: t.id,"},
	}},
	"a recoverer that aborts without recording that": {"xa", "not as its end said", []string{"partition"}, true, []edit{
		{"xa/recover.go", "commits, err := c.decisions.abort(ctx, tx)", "found, err := c.decisions.read(ctx, []id{tx}); commits := found[tx].commits"},
	}},
}

// This needs no database and no compiler, so it runs whichever engines are asked for.
func TestEveryEditStillApplies(t *testing.T) {
	for name, b := range breaks {
		t.Run(name, func(t *testing.T) { overlay(t, b.edits) })
	}
	for name, b := range serviceBreaks {
		t.Run(name, func(t *testing.T) { overlay(t, b.edits) })
	}
}

func TestTheCheckerCatchesDeliberateBreaks(t *testing.T) {
	testdb.SQLite.Need(t)
	for name, c := range breaks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRun(t, buildWorker(t, c.edits...))
			r.useFile()
			r.loads, r.faults = "locks", []fault{r.inside("latency", 1)} // the rest would only slow the search
			// A break may first show in another way: a holder freed before its reply came is seen only by its fence.
			caught := func() bool {
				err := history.Check(r.seen(history.Hold, history.Get, history.Swap, ""), false)
				return err != nil && strings.Contains(err.Error(), c.says)
			}
			// While workers run, a read can be reported before the swap that it saw. So the verdict that
			// counts is the one after they have gone. If it never comes, work fails the test at its limit.
			for !caught() && !t.Failed() {
				r.work(caught)
			}
		})
	}
}

func TestTheCheckerCatchesDeliberateBreaksOfTheServices(t *testing.T) {
	for name, c := range serviceBreaks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var r *run
			if pg := testdb.Postgres; c.load == "xa" {
				pg.Need(t)
				r = newRun(t, buildWorker(t, c.edits...))
				r.useBanks(pg.New(t), pg.New(t), pg.New(t))
			} else {
				testdb.SQLite.Need(t)
				r = newRun(t, buildWorker(t, c.edits...))
				r.useFile()
			}
			r.loads, r.faults = c.load, slices.DeleteFunc(r.faults, func(f fault) bool { return !slices.Contains(c.faults, f.name) })
			for began, round := time.Now(), 3*time.Second; !t.Failed(); round += time.Second {
				require.Less(t, time.Since(began), *limit, "it was not caught")
				end := time.Now().Add(round)
				if r.work(func() bool { return time.Now().After(end) }); c.late {
					r.drain()
				}
				if err := history.Check(r.history(), c.late); err != nil && strings.Contains(err.Error(), c.says) {
					return
				}
			}
		})
	}
}
