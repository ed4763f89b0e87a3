package dashboard

import (
	"maps"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// A view is what a template is given.
type view struct {
	Access
	// Section is the menu's entry for the page. Root leads from the page's address to the dashboard's.
	Section string
	Root    string
	// Live is set if the page is to be refreshed.
	Live bool
	// Notice says what the action that has led here did.
	Notice string
	// Data is what the page's load has returned.
	Data any

	page    string
	request *request
	now     time.Time
}

func (h *handler) newView(r *request, page string) view {
	v := view{
		Access:  r.access,
		Root:    "./" + strings.Repeat("../", strings.Count(page, "/")),
		page:    page,
		request: r,
		now:     h.admin.Now(),
	}
	// The address only picks one of the actions' own sentences, so a link cannot put words into the page.
	if done, ok := actions[r.param("did")]; ok {
		v.Notice = done.notice
		if count, err := strconv.Atoi(r.param("count")); err == nil && done.counts {
			v.Notice += " " + strconv.Itoa(count) + "."
		}
	}
	return v
}

// A menuEntry is one link of the menu.
type menuEntry struct{ Page, Label string }

// Menu returns the sections.
func (view) Menu() []menuEntry {
	return []menuEntry{
		{"overview", "Overview"}, {"locks", "Locks"}, {"jobs", "Jobs"}, {"messages", "Messages"},
		{"webhooks", "Webhooks"}, {"sagas", "Sagas"}, {"transactions", "Transactions"},
	}
}

// Param returns a parameter of the page's address.
func (v view) Param(name string) string { return v.request.param(name) }

// NextPage returns the link to the list's next page, which is empty after the last.
func (v view) NextPage() string {
	if v.request.cursor == "" {
		return ""
	}
	query := maps.Clone(v.request.query)
	query.Set("cursor", v.request.cursor)
	query.Del("did")
	query.Del("count")
	return v.page + "?" + query.Encode()
}

// A moment is a time as a page shows it. The zero moment is none.
type moment struct{ Relative, Exact string }

// When returns a time relative to the page's own.
func (v view) When(t time.Time) moment {
	if t.IsZero() {
		return moment{}
	}
	m := moment{Exact: t.UTC().Format("2006-01-02T15:04:05.000Z")}
	switch age := v.now.Sub(t); {
	case age.Abs() < time.Second:
		m.Relative = "now"
	case age > 0:
		m.Relative = roughly(age) + " ago"
	default:
		m.Relative = "in " + roughly(-age)
	}
	return m
}

// A button is a form that posts one action.
type button struct {
	Label, URL string
	Destroys   bool
}

// Button returns the button for an action with these names and values, or nil if the viewer may not act.
func (v view) Button(name string, params ...string) *button {
	if !v.Write {
		return nil
	}
	return &button{Label: actions[name].label, URL: link(name, params...), Destroys: actions[name].question != ""}
}

// link returns the address of a page or an action, with these names and values. It leaves out the empty ones.
func link(page string, params ...string) string {
	query := url.Values{}
	for i := 0; i+1 < len(params); i += 2 {
		if params[i+1] != "" {
			query.Set(params[i], params[i+1])
		}
	}
	if len(query) == 0 {
		return page
	}
	return page + "?" + query.Encode()
}
