package browser

import (
	"database/sql"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dashboard"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/scene"
	"github.com/dblock/dblock/internal/testing/testdb"
)

const seriousFindings = `async () => (await axe.run({resultTypes: ["violations"]})).violations
	.filter(v => v.impact === "serious" || v.impact === "critical").map(v => v.id + ": " + v.nodes[0].html).join("\n")`

func TestEveryPageInBothThemesAndOnAPhone(t *testing.T) {
	inBrowser(t, func(s *session) {
		axe := s.axeSource()
		for name := range s.scene.Pages() {
			s.open(name)
			_, err := proto.RuntimeEvaluate{Expression: axe}.Call(s.tab)
			s.NoError(err)
			for theme, width := range map[string]int{"light": 1280, "dark": 375} {
				scheme := []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: theme}}
				s.NoError(proto.EmulationSetEmulatedMedia{Features: scheme}.Call(s.tab))
				s.tab.MustSetViewport(width, 800, 1, false)
				s.Assert().Empty(s.tab.MustEval(seriousFindings).Str(), "%s, %s", name, theme)
				s.Assert().LessOrEqual(s.tab.MustEval(`() => document.documentElement.scrollWidth`).Int(), width, "%s scrolls sideways", name)
			}
		}
		s.Empty(s.complaints.String())
	})
}

func TestEveryAction(t *testing.T) {
	inBrowser(t, func(s *session) {
		for _, action := range scene.Actions {
			s.open(action.Page)
			if action.Selects {
				s.tab.MustEval(`() => document.querySelector("input[type=checkbox]").click()`)
			}
			s.press(action.Button)
			if action.Asks {
				s.NotEqual(action.Want, s.Number(action.Effect), action.Button)
				s.press("Yes, go ahead")
			}
			s.Equal(action.Want, s.Number(action.Effect), action.Button)
			s.True(s.tab.MustHas("[role=status]"), action.Button)
			s.Contains(s.tab.MustInfo().URL, s.url)
		}
		s.Empty(s.complaints.String())
	})
}

// The scene has one conflict, which TestEveryAction restores.
func TestAbandoningARecord(t *testing.T) {
	inBrowser(t, func(s *session) {
		s.open("record")
		s.press("Abandon")
		s.Equal(1, s.CountRows("dblock_undo_records"))
		s.press("Yes, go ahead")
		s.Zero(s.CountRows("dblock_undo_records"))
		s.EqualValues(1, s.Number(`SELECT COUNT(*) FROM seats WHERE guest = 'somebody else'`))
		s.Empty(s.complaints.String())
	})
}

func TestRecoveringABranchInDoubt(t *testing.T) {
	testdb.Postgres.Need(t)
	inBrowser(t, func(s *session) {
		ledger := testdb.Postgres.New(s.T)
		scene.LeaveBranchInDoubt(s.Env, ledger)
		pool := ledger.Open(s.T)
		s.serve(s.B, dashboard.XA(map[string]*sql.DB{"ledger": pool}))

		s.open("transactions")
		s.Regexp(`ledger\s+commit`, s.text())
		s.press("Recover")
		s.Contains(s.text(), "Branches recovered: 1.")
		s.NoError(pool.QueryRowContext(s.Ctx, `SELECT n FROM entries`).Scan(new(int)))
		s.Empty(s.complaints.String())
	})
}

func TestEachLevelOfAccessAndAnotherOrigin(t *testing.T) {
	inBrowser(t, func(s *session) {
		for _, access := range []dashboard.Access{{}, {Read: true}, {Read: true, Payloads: true}, {Read: true, Write: true}} {
			s.access.Store(&access)
			s.open("dead")
			s.Equal(access.Read, s.tab.MustHas("table"), access)
			s.Equal(access.Payloads, s.tab.MustHas("details"), access)
			s.Equal(access.Write, s.tab.MustHas("button"), access)
		}

		pause := s.tab.MustEval(`() => document.querySelector("form").action`).Str()
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `<!doctype html><form method="post" action="%s"><button>Win</button></form>`, html.EscapeString(pause))
		}))
		defer other.Close()
		s.tab.MustNavigate(other.URL).MustWaitLoad()
		s.press("Win")
		s.Contains(s.text(), "another site")
		s.Zero(s.Number(`SELECT COUNT(*) FROM dblock_outbox_groups WHERE turns < 0`))
	})
}

func TestASelectionByKeyboardOutlastsRefreshes(t *testing.T) {
	inBrowser(t, func(s *session) {
		tabTo := func(selector string) {
			s.Until("the focus is on "+selector, func() bool {
				s.NoError(s.tab.Keyboard.Type(input.Tab))
				return s.tab.MustEval(`selector => document.activeElement.matches(selector)`, selector).Bool()
			})
		}
		s.open("record")
		tabTo("form[action^=abandon] button")
		s.awaitRefresh()
		s.Equal("Abandon", s.tab.MustEval(`() => document.activeElement.textContent`).Str())

		s.open("dead")
		tabTo("button[formaction^=redrive]")
		s.awaitRefresh()
		s.Equal("Redrive selected", s.tab.MustEval(`() => document.activeElement.textContent`).Str())

		tabTo("input[type=checkbox]")
		s.NoError(s.tab.Keyboard.Type(input.Space))
		tabTo("button[formaction^=redrive]")
		s.awaitRefresh()
		s.follow(func() { s.NoError(s.tab.Keyboard.Type(input.Enter)) })
		s.Contains(s.text(), "Messages that will be delivered again: 1.")
		s.Empty(s.complaints.String())
	})
}

func TestADatabaseThatGoesAwayAndComesBack(t *testing.T) {
	var away atomic.Bool
	inBrowser(t, func(s *session) {
		s.open("messages")
		away.Store(true)
		s.Until("the page says so", func() bool { return s.tab.MustHas("#offline:not([hidden])") })
		s.True(s.tab.MustHas("table"), "what was there stays")

		s.Exec(`UPDATE dblock_outbox_groups SET turns = -1`)
		away.Store(false)
		s.Until("the page is current", func() bool { return s.tab.MustHas("#offline[hidden]") && s.tab.MustHas("main .badge.warn") })
	}, func(env *harness.Env) *dblock.Store {
		store, tap := env.TappedStore()
		tap.Intercept(func(statement faults.Statement) error {
			if away.Load() {
				return faults.ErrCut
			}
			return statement.Run()
		})
		return store
	})
}

func TestAHiddenTabStopsRefreshing(t *testing.T) {
	inBrowser(t, func(s *session) {
		// A browser with no window hides no tab, so the page is told that it is hidden. It asks each time that a refresh is due.
		s.tab.MustEvalOnNewDocument(`window.asked = 0; Object.defineProperty(document, "hidden", {get: () => ++window.asked > 0})`)
		s.open("messages")
		s.Until("two refreshes have been due", func() bool {
			time.Sleep(100 * time.Millisecond)
			return s.tab.MustEval(`() => window.asked`).Int() >= 2
		})
		s.EqualValues(1, s.requests.Load())
	})
}
