package dashboard

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/admin"
)

// A page's address is one segment and a query. So every link can be relative, and a name can have slashes and dots.

const (
	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

	// pageTimeout is how long a viewer waits to hear that the database is out of reach.
	pageTimeout = 4 * time.Second
	pageSize    = 25
)

// A page is a template of the same name, and the read that fills it.
type page struct {
	// section is the page under which this one is in the menu.
	section string
	load    func(*handler, *request) (any, error)
}

var pages = map[string]page{
	"overview":     {"overview", (*handler).overview},
	"locks":        {"locks", (*handler).locks},
	"jobs":         {"jobs", (*handler).jobs},
	"job":          {"jobs", (*handler).job},
	"messages":     {"messages", (*handler).messages},
	"group":        {"messages", (*handler).group},
	"webhooks":     {"webhooks", (*handler).webhooks},
	"endpoint":     {"webhooks", (*handler).endpoint},
	"sagas":        {"sagas", (*handler).sagas},
	"saga":         {"sagas", (*handler).saga},
	"transactions": {"transactions", (*handler).transactions},
	"record":       {"transactions", (*handler).record},
}

var assets = map[string]bool{"app.css": true, "app.js": true, "icon.svg": true}

// A request is what a page or an action is asked for.
type request struct {
	ctx    context.Context
	access Access
	query  url.Values
	// cursor is given to the page's list, which leaves the next page's cursor there.
	cursor string
}

func (r *request) param(name string) string { return r.query.Get(name) }

func (r *request) paged() dblock.ListOption {
	r.cursor = r.param("cursor")
	return dblock.Cursor(&r.cursor)
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")

	access := h.authorize(r)
	if !access.Read {
		http.Error(w, "You may not see this dashboard.", http.StatusForbidden)
		return
	}

	name := cmp.Or(strings.TrimPrefix(r.URL.Path, "/"), "overview")
	req := &request{ctx: r.Context(), access: access, query: r.URL.Query()}
	v := h.newView(req, name)
	switch {
	case r.Method == http.MethodPost:
		h.serveAction(w, r, name, v)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		header.Set("Allow", "GET, HEAD, POST")
		h.renderProblem(w, v, problem{Status: http.StatusMethodNotAllowed, Title: "That method is not allowed"})
	case assets[name]:
		http.ServeFileFS(w, r, files, "assets/"+name)
	default:
		h.servePage(w, name, v)
	}
}

var errNoPage = problem{Status: http.StatusNotFound, Title: "There is no such page"}

func (h *handler) servePage(w http.ResponseWriter, name string, v view) {
	p, exists := pages[name]
	if !exists {
		h.renderProblem(w, v, errNoPage)
		return
	}
	v.Section = p.section

	var cancel context.CancelFunc
	v.request.ctx, cancel = context.WithTimeout(v.request.ctx, pageTimeout)
	defer cancel()
	data, err := p.load(h, v.request)
	if err != nil {
		h.renderProblem(w, v, problemOf(err))
		return
	}
	v.Data = data
	v.Live = true
	h.render(w, http.StatusOK, name, v)
}

// A problem is a page that says why there is nothing else to show.
type problem struct {
	Status int
	Title  string
	Detail string
	// Back is the page to return to. It is empty if there is none.
	Back string
}

func problemOf(err error) problem {
	p := problem{Status: http.StatusServiceUnavailable, Title: "The database is out of reach", Detail: strings.TrimPrefix(err.Error(), "dblock: ")}
	missing, lacksTables := errors.AsType[admin.MissingTablesError](err)
	switch {
	case lacksTables:
		p.Status = http.StatusOK
		p.Title = "Nothing here yet"
		p.Detail = "This database has no current tables of the package " + missing.Package +
			". Its work appears here once a program has opened that package, or has run 'dblock migrate " + missing.Package + "'."
	case errors.Is(err, dblock.ErrUnknownOutcome):
		p.Title = "That may have been done"
	case errors.Is(err, dblock.ErrInvalid):
		p.Status, p.Title = http.StatusBadRequest, "That request cannot work"
	case errors.Is(err, dblock.ErrNotFound):
		p.Status, p.Title = http.StatusNotFound, "That is not there, or is no longer"
	case errors.Is(err, dblock.ErrConflict), errors.Is(err, dblock.ErrHeld):
		p.Status, p.Title = http.StatusConflict, "That cannot be done now"
	case admin.IsRefusal(err):
		p.Title = "The database has refused that"
	}
	return p
}

func (h *handler) renderProblem(w http.ResponseWriter, v view, p problem) {
	v.Data = p
	v.Live = v.Section != "" && p.Status != http.StatusBadRequest // such a page may yet come right
	h.render(w, p.Status, "problem", v)
}

// render makes the whole page first, so that a failure leaves no half of one.
func (h *handler) render(w http.ResponseWriter, status int, name string, v view) {
	var body bytes.Buffer
	if err := h.templates[name].ExecuteTemplate(&body, "layout.html", v); err != nil {
		h.host.Warn("dblock: a page of the dashboard could not be made", "page", name, "error", err)
		http.Error(w, "The page could not be made. The log has the cause.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = body.WriteTo(w) // the viewer may have left
}
