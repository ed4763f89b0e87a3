package dashboard_test

import (
	"context"
	"database/sql"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dashboard"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/scene"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/webhook"
)

func TestMain(m *testing.M) { harness.Main(m) }

var (
	reader   = dashboard.Access{Read: true}
	operator = dashboard.Access{User: "ada", Read: true, Payloads: true, Write: true}
)

// A visitor uses a dashboard that is mounted under /ops/.
type visitor struct {
	env     *harness.Env
	handler http.Handler
}

func visit(env *harness.Env, store *dblock.Store, access dashboard.Access, opts ...dashboard.Option) visitor {
	handler, err := dashboard.Handler(env.Ctx, store, func(*http.Request) dashboard.Access { return access }, opts...)
	env.NoError(err)
	return visitor{env: env, handler: http.StripPrefix("/ops", handler)}
}

func (v visitor) send(method, address string, form url.Values, site string) *httptest.ResponseRecorder {
	request := httptest.NewRequestWithContext(v.env.Ctx, method, "/ops/"+address, strings.NewReader(form.Encode()))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set("Sec-Fetch-Site", site)
	response := httptest.NewRecorder()
	v.handler.ServeHTTP(response, request)
	return response
}

func (v visitor) post(address string, form url.Values) *httptest.ResponseRecorder {
	return v.send(http.MethodPost, address, form, "same-origin")
}

// get returns a page, which must have the status.
func (v visitor) get(address string, status int) string {
	v.env.T.Helper()
	response := v.send(http.MethodGet, address, nil, "none")
	v.env.Equal(status, response.Code, "%.40s: %s", address, regexp.MustCompile(`(?s)<main.*`).FindString(response.Body.String()))
	v.env.Contains(response.Header().Get("Content-Security-Policy"), "default-src 'none'")
	return response.Body.String()
}

// find returns the first group of a pattern in a page, as a browser would read it.
func (v visitor) find(page, pattern string) string {
	v.env.T.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(page)
	v.env.NotNil(match, pattern)
	return html.UnescapeString(match[1])
}

func TestEveryPageKeepsTextAsTextAndShowsOnlyWhatItsViewerMay(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		s := scene.New(env)
		store, tap := env.TappedStore()
		everything := ""
		for name, address := range s.Pages() {
			visit(env, store, dashboard.Access{Write: true, Payloads: true}).get(address, http.StatusForbidden)

			limited := visit(env, store, reader).get(address, http.StatusOK)
			env.NotContains(limited, scene.Private, name)
			env.NotRegexp(`formaction|method="post" action|checkbox`, limited, name)

			full := visit(env, store, operator).get(address, http.StatusOK)
			env.NotRegexp("<script>|<img src=x|<b>|\x1b|\u202e|ZgotmplZ", full, name)
			env.Less(len(full), 200<<10, name)
			everything += full
		}
		env.Zero(tap.Writes.Load(), "looking changes nothing")
		for _, shown := range []string{scene.Private, scene.LargeNumber, "of 1048576 bytes", "And 976 more", "somebody else", "&lt;script&gt;"} {
			env.Contains(everything, shown)
		}

		overview := visit(env, store, reader).get("", http.StatusOK)
		for _, kind := range []string{"Saga stuck", "Undo conflict", "Dead messages", "Dead notices", "Job failed"} {
			v := visit(env, store, reader)
			v.get(v.find(overview, kind+`</span>\s*<div>\s*<a href="([^"]+)"`), http.StatusOK)
		}
	})
}

func TestEveryActionHasItsEffectOnce(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		s := scene.New(env)
		v := visit(env, env.B, operator)
		for _, action := range scene.Actions {
			page := v.get(s.Pages()[action.Page], http.StatusOK)
			address := v.find(page, `action="([^"]+)"(?:><button)?[^<>]*>`+action.Button+`<`)
			form := url.Values{}
			if action.Selects {
				form.Set("selected", v.find(page, `name="selected" value="([^"]+)"`))
			}

			before := env.Number(action.Effect)
			if action.Asks {
				env.Contains(v.post(address, form).Body.String(), "Yes, go ahead", action.Button)
			}
			form.Set("confirmed", "yes")
			env.Equal(http.StatusForbidden, visit(env, env.B, reader).post(address, form).Code)
			env.Equal(http.StatusForbidden, v.send(http.MethodPost, address, form, "cross-site").Code)
			v.get(address, http.StatusNotFound)
			env.Equal(before, env.Number(action.Effect), action.Button)

			response := v.post(address, form)
			env.Equal(http.StatusSeeOther, response.Code, "%s: %s", action.Button, response.Body)
			env.Contains(v.get(response.Header().Get("Location"), http.StatusOK), `role="status"`)
			env.NotEqual(before, action.Want, action.Button)
			env.Equal(action.Want, env.Number(action.Effect), action.Button)

			if action.Asks {
				env.Contains([]int{http.StatusSeeOther, http.StatusNotFound, http.StatusConflict}, v.post(address, form).Code, action.Button)
				env.Equal(action.Want, env.Number(action.Effect), action.Button)
			}
		}
		env.Logged("user=ada action=restore")
	})
}

func TestAbandoningARecord(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		s := scene.New(env)
		abandon := func() int {
			return visit(env, env.B, operator).post("abandon?record="+s.Record, url.Values{"confirmed": {"yes"}}).Code
		}
		env.Exec(`UPDATE dblock_undo_records SET conflict = NULL`)
		env.Equal(http.StatusConflict, abandon(), "the saga may be running")
		env.Exec(`UPDATE dblock_undo_records SET conflict = step`)
		env.Equal(http.StatusSeeOther, abandon())
		env.Zero(env.CountRows("dblock_undo_records"))
		env.EqualValues(1, env.Number(`SELECT COUNT(*) FROM seats WHERE guest = 'somebody else'`))
	})
}

func TestADatabaseWithNoOptInTablesGetsNone(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		v := visit(env, env.Store(), operator)
		before := env.Database.Tables(env.T)
		for _, page := range []string{"", "locks", "jobs", "messages", "webhooks", "sagas", "transactions"} {
			env.Regexp(`class="empty"|Set-up`, v.get(page, http.StatusOK), page)
		}
		env.Equal(before, env.Database.Tables(env.T))
	})
}

func TestBadAddressesGetClearPages(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		scene.New(env)
		v := visit(env, env.B, operator)
		for _, page := range []string{"locks?", "jobs?", "messages?", "webhooks?", "sagas?", "transactions?", "job?name=x&"} {
			env.Contains(v.get(page+"cursor=nonsense", http.StatusBadRequest), "cursor")
		}
		for _, address := range []string{"job?name=x", "group?topic=x&group=y", "endpoint?name=x", "saga?name=x&id=y", "record?record=x", "layout.html"} {
			v.get(address, http.StatusNotFound)
		}
		v.get("saga?name=%00&id=%ff", http.StatusBadRequest)
		env.Contains(v.get("a/b/c", http.StatusNotFound), `href="./../../app.css"`)
		env.Equal(http.StatusMethodNotAllowed, v.send(http.MethodDelete, "locks", nil, "none").Code)

		_, err := dashboard.Handler(env.Ctx, env.B, nil)
		env.ErrorIs(err, dblock.ErrInvalid)
	})
}

func TestGroupsArePagedAndCountsStop(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		box, err := outbox.Open(env.Ctx, store)
		env.NoError(err)
		for i := range 30 {
			env.NoError(box.Subscribe(env.Ctx, fmt.Sprintf("t%02d", i), "g"))
		}
		for range 21 {
			env.NoError(box.PublishNow(env.Ctx, slices.Repeat([]outbox.Message{{Topic: "t29"}}, 50)...))
		}
		env.Advance(time.Hour)

		v := visit(env, store, reader)
		second := v.get(v.find(v.get("messages", http.StatusOK), `href="([^"]+)" rel="next"`), http.StatusOK)
		env.Equal(5, strings.Count(second, "data-series"))
		env.Contains(second, "1000&#43;")
		env.Contains(v.get("", http.StatusOK), "Old backlog")
	})
}

func TestTheOverviewFindsWorkThatNobodyIsDoing(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		box, err := outbox.Open(env.Ctx, store)
		env.NoError(err)
		env.NoError(box.Subscribe(env.Ctx, "t", "g"))
		env.NoError(box.PublishNow(env.Ctx, outbox.Message{Topic: "t", Delay: 24 * time.Hour}, outbox.Message{Topic: "t"}))
		sender, err := webhook.Open(env.Ctx, store)
		env.NoError(err)
		env.NoError(env.Transact(func(tx *sql.Tx) error { return sender.Send(env.Ctx, tx, webhook.Notice{Endpoint: "e", ID: "1"}) }))
		stop := env.Start(func(ctx context.Context) error {
			return store.Schedule(ctx, "job", "@every 1h", func(context.Context, *dblock.Attempt) error { return nil })
		})
		env.Until("the job is known", func() bool { return env.CountRows("dblock_schedules") == 1 })
		env.ErrorIs(stop(), context.Canceled)

		v := visit(env, store, reader)
		env.NotRegexp("Old backlog|Job overdue", v.get("", http.StatusOK))
		env.Advance(2 * time.Hour)
		overview := v.get("", http.StatusOK)
		env.Equal(2, strings.Count(overview, "Old backlog"))
		env.Contains(overview, "Job overdue")
	})
}

func TestABranchInDoubtIsFoundAndRecovered(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		ledger := env.Engine.New(env.T)
		scene.LeaveBranchInDoubt(env, ledger)
		databases := map[string]*sql.DB{"ledger": ledger.Open(env.T)}
		v := visit(env, env.Store(), operator, dashboard.XA(databases))
		env.Contains(v.get("transactions", http.StatusOK), "<td><bdi>ledger</bdi></td><td>commit</td>")

		// MySQL keeps a branch for its session until it has noticed that the connection is closed.
		env.Until("the branch is recovered", func() bool {
			return strings.HasSuffix(v.post("recover", nil).Header().Get("Location"), "count=1&did=recover")
		})
		env.NoError(databases["ledger"].QueryRowContext(env.Ctx, `SELECT n FROM entries`).Scan(new(int)))
		again := v.get(v.post("recover", nil).Header().Get("Location"), http.StatusOK)
		env.Contains(again, "Branches recovered: 0.")
		env.Contains(again, "None. A branch")

		env.NoError(databases["ledger"].Close())
		env.Contains(v.get("", http.StatusOK), "Could not be checked")
	})
}

func TestOnlyTheDashboardsUsersCarryIt(t *testing.T) {
	packages := []string{"..", "../outbox", "../webhook", "../saga/...", "../undo", "../xa", "../ratelimit", "../contrib/..."}
	imports, err := exec.CommandContext(t.Context(), "go", append([]string{"list", "-deps"}, packages...)...).Output()
	require.NoError(t, err)
	require.NotContains(t, string(imports), "dblock/dashboard")
}

func TestARoleThatMayOnlyRead(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		s := scene.New(env)
		user, limited := env.Database.WithoutDDL(env.T)
		for _, table := range env.Database.Tables(env.T) {
			env.Exec(`REVOKE INSERT, UPDATE, DELETE ON ` + table + ` FROM ` + user)
		}

		v := visit(env, env.StoreOn(limited.Open(env.T)), operator)
		for _, address := range s.Pages() {
			v.get(address, http.StatusOK)
		}
		env.Contains(v.post("retry-saga?name=seating&id=conflict", nil).Body.String(), "The database has refused that")
	})
}
