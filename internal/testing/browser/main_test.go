// Package browser tests the dashboard in Chromium. It is a module of its own, so that dblock does not require a browser's driver.
package browser

import (
	"cmp"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/launcher"
	"github.com/go-rod/rod/lib/proto"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dashboard"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/scene"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestMain(m *testing.M) {
	code := m.Run()
	testdb.StopShared()
	os.Exit(code)
}

// A session is one tab on a dashboard that shows the scene, behind a proxy that strips a prefix.
type session struct {
	*harness.Env
	scene *scene.Scene
	tab   *rod.Page
	url   string

	access atomic.Pointer[dashboard.Access]
	// requests counts those for pages and for actions.
	requests atomic.Int64
	// complaints has what the browser has logged as an error, which includes each violation of the content policy.
	complaints harness.LogBuffer
}

var operator = dashboard.Access{User: "ada", Read: true, Payloads: true, Write: true}

// inBrowser runs a test on SQLite. The tests of package dashboard cover the other engines.
func inBrowser(t *testing.T, test func(*session), newStore ...func(*harness.Env) *dblock.Store) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		s := &session{Env: env, scene: scene.New(env)}
		s.access.Store(&operator)
		store := env.B
		if len(newStore) > 0 {
			store = newStore[0](env)
		}
		s.serve(store)
		s.openTab()
		test(s)
	}, testdb.SQLite)
}

// serve starts a dashboard, which the session then uses.
func (s *session) serve(store *dblock.Store, opts ...dashboard.Option) {
	handler, err := dashboard.Handler(s.Ctx, store, func(r *http.Request) dashboard.Access {
		if !strings.Contains(r.URL.Path, ".") {
			s.requests.Add(1)
		}
		return *s.access.Load()
	}, opts...)
	s.NoError(err)
	application := httptest.NewServer(http.StripPrefix("/ops", handler))
	s.T.Cleanup(application.Close)

	target, err := url.Parse(application.URL)
	s.NoError(err)
	rewrite := func(r *httputil.ProxyRequest) { r.SetURL(target) }
	proxy := httptest.NewServer(http.StripPrefix("/behind/proxy", &httputil.ReverseProxy{Rewrite: rewrite}))
	s.T.Cleanup(proxy.Close)
	s.url = proxy.URL + "/behind/proxy/ops/"
}

func (s *session) openTab() {
	chromium, err := exec.LookPath("chromium")
	testdb.Skip(s.T, err)
	// Chromium does not start as root with its sandbox. Every name but loopback's is made to fail, so that it reaches no other host.
	process := launcher.New().Bin(chromium).Leakless(false).NoSandbox(os.Geteuid() == 0).
		Set("disable-component-update").Set("disable-quic").Set("host-resolver-rules", "MAP * ~NOTFOUND , EXCLUDE 127.0.0.1")
	browser := rod.New().ControlURL(process.MustLaunch()).MustConnect()
	s.T.Cleanup(func() {
		_ = browser.Close()
		process.Cleanup()
	})

	s.tab = browser.MustPage().Context(s.Ctx).MustSetViewport(1280, 800, 1, false)
	complain := func(text string) { _, _ = s.complaints.Write([]byte(text + "\n")) }
	go s.tab.EachEvent(
		func(e *proto.LogEntryAdded) {
			if e.Entry.Level == proto.LogLogEntryLevelError {
				complain(e.Entry.Text)
			}
		},
		func(e *proto.RuntimeExceptionThrown) { complain(e.ExceptionDetails.Text) },
		func(e *proto.PageJavascriptDialogOpening) { complain("a dialog: " + e.Message) },
	)()
}

// open goes to one of the scene's pages.
func (s *session) open(page string) { s.tab.MustNavigate(s.url + s.scene.Pages()[page]).MustWaitLoad() }

// follow does something that leads to another page, and waits for that page.
func (s *session) follow(do func()) {
	loaded := s.tab.WaitNavigation(proto.PageLifecycleEventNameLoad)
	do()
	loaded()
}

// press clicks the first button that has this text. It does so inside the page, so that no refresh can come between finding and clicking.
func (s *session) press(text string) {
	s.follow(func() {
		s.tab.MustEval(`text => [...document.querySelectorAll("button")].find(b => b.textContent === text).click()`, text)
	})
}

func (s *session) text() string { return s.tab.MustEval(`() => document.body.innerText`).Str() }

// awaitRefresh returns once a refresh has been made and dealt with, which the start of the next one shows.
func (s *session) awaitRefresh() {
	before := s.requests.Load()
	s.Until("the page has refreshed", func() bool { return s.requests.Load() >= before+2 })
}

func (s *session) axeSource() string {
	source, err := os.ReadFile(filepath.Join(cmp.Or(os.Getenv("DBLOCK_SERVERS"), "/opt/dblock"), "axe/node_modules/axe-core/axe.min.js"))
	testdb.Skip(s.T, err)
	return string(source)
}
