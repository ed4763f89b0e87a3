package dashboard

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/dblock/dblock/internal/admin"
)

const (
	actionTimeout = time.Minute
	maxFormBytes  = 256 << 10
)

// A confirmation is the page that asks an action's question.
type confirmation struct {
	Label, Question string
	// Params say what the action applies to. URL and Selected post it again.
	Params   url.Values
	URL      string
	Selected []string
	Back     string
}

func (h *handler) serveAction(w http.ResponseWriter, r *http.Request, name string, v view) {
	a, exists := actions[name]
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	switch {
	case !exists:
		h.renderProblem(w, v, errNoPage)
		return
	case !v.Write:
		h.renderProblem(w, v, problem{Status: http.StatusForbidden, Title: "You may only look"})
		return
	case h.crossOrigin.Check(r) != nil:
		h.renderProblem(w, v, problem{Status: http.StatusForbidden, Title: "That request came from another site, and was refused"})
		return
	case r.ParseForm() != nil:
		h.renderProblem(w, v, problem{Status: http.StatusBadRequest, Title: "That form is malformed, or too large"})
		return
	}

	req := v.request
	back := pageParams(req)
	selected := r.PostForm["selected"]
	if req.param("all") == "" {
		for _, escaped := range selected {
			id, _ := url.QueryUnescape(escaped) // a malformed id becomes empty, which matches nothing
			req.query.Add("selected", id)
		}
	}
	if a.question != "" && r.PostForm.Get("confirmed") == "" {
		v.Data = confirmation{Label: a.label, Question: a.question, Params: req.query, URL: name + "?" + r.URL.RawQuery, Selected: selected, Back: link(a.page, back...)}
		h.render(w, http.StatusOK, "confirm", v)
		return
	}

	count, err := h.perform(name, req)
	if err != nil {
		p := problemOf(err)
		p.Back = link(a.page, back...)
		if p.Status == http.StatusServiceUnavailable && !admin.IsRefusal(err) {
			p.Detail += ". Look at the page again before you repeat the action, since it may have had its effect."
		}
		if a.counts && count > 0 {
			p.Detail += "\n" + a.notice + " " + strconv.Itoa(count) + "."
		}
		h.renderProblem(w, v, p)
		return
	}
	// http.Redirect would resolve the address against a path whose prefix has been stripped.
	w.Header().Set("Location", link(a.page, append(back, "did", name, "count", strconv.Itoa(count))...))
	w.WriteHeader(http.StatusSeeOther)
}

// pageParams returns the parameters of the page that an action came from.
func pageParams(r *request) []string {
	var params []string
	for _, name := range []string{"name", "id", "topic", "group", "view"} {
		params = append(params, name, r.param(name))
	}
	return params
}

// perform finishes an action even if the viewer leaves, and logs it.
func (h *handler) perform(name string, r *request) (int, error) {
	var cancel context.CancelFunc
	r.ctx, cancel = context.WithTimeout(context.WithoutCancel(r.ctx), actionTimeout)
	defer cancel()

	count, err := actions[name].run(h, r)
	details := []any{"user", r.access.User, "action", name, "on", r.query.Encode()}
	if actions[name].counts {
		details = append(details, "count", count)
	}
	if err != nil {
		details = append(details, "error", err)
	}
	h.host.Warn("dblock: an action was taken on the dashboard", details...)
	return count, err
}
