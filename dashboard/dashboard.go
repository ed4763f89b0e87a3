// Package dashboard shows what is stuck in a store, and lets a person mend it, in a browser. It is one [http.Handler] for your own program.
//
// Nobody gets in by default. Looking changes nothing, and creates no table. The pages need nothing from any other host.
package dashboard

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"html/template"
	"io/fs"
	"maps"
	"net/http"
	"path"
	"strings"
	"sync/atomic"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/optin"
)

// Access is what one request may do. The zero value may do nothing.
type Access struct {
	// User is logged with each action.
	User string
	// Read is needed for everything. Payloads also shows payloads, headers, sagas' states and rows' values. Write allows the actions.
	Read, Payloads, Write bool
}

// An Option shapes [Handler].
type Option interface{ apply(*handler) error }

type option func(*handler) error

func (o option) apply(h *handler) error { return o(h) }

// XA has the dashboard show the branches that are in doubt in these databases. Give each the name that xa.Open is given for it.
func XA(databases map[string]*sql.DB) Option {
	databases = maps.Clone(databases)
	return option(func(h *handler) error {
		if len(databases) == 0 {
			return errs.Invalid("XA was given no databases")
		}
		h.xaDatabases = databases
		return nil
	})
}

//go:embed layout.html templates assets
var files embed.FS

type handler struct {
	admin       *admin.Admin
	host        optin.Host
	authorize   func(*http.Request) Access
	xaDatabases map[string]*sql.DB
	branches    atomic.Pointer[branchView]

	// templates are by the name of their file.
	templates   map[string]*template.Template
	crossOrigin http.CrossOriginProtection
	diagnosis   diagnosisCache
}

// Handler returns the dashboard of a store. It calls authorize for every request, and answers 403 unless that grants Read.
//
// Its links are relative, so it works under any path that ends in a slash, once that prefix has been stripped:
//
//	mux.Handle("/ops/", http.StripPrefix("/ops", handler))
//
// Each action is logged to the store's logger, with its user. An action that comes from another site's page is refused.
func Handler(ctx context.Context, store *dblock.Store, authorize func(*http.Request) Access, opts ...Option) (http.Handler, error) {
	if store == nil || authorize == nil {
		return nil, errs.Invalid("the dashboard needs a store, and a function that authorizes requests")
	}
	h := &handler{admin: admin.Of(store), host: host.Of(store), authorize: authorize}
	if err := check.Options(opts, h, Option.apply); err != nil {
		return nil, err
	}
	// This reports a bad database now, rather than on a page. The tables of xa may come later.
	if _, err := h.inDoubt(ctx); errors.Is(err, dblock.ErrInvalid) {
		return nil, err
	}

	var err error
	h.templates, err = parseTemplates()
	if err != nil {
		return nil, err
	}
	return h, nil
}

// parseTemplates returns each page's template, which has the layout and the shared parts.
func parseTemplates() (map[string]*template.Template, error) {
	names, err := fs.Glob(files, "templates/*.html")
	if err != nil {
		return nil, err
	}
	parsed := map[string]*template.Template{}
	for _, name := range names {
		page := strings.TrimSuffix(path.Base(name), ".html")
		parsed[page], err = template.New("").Funcs(templateFunctions).ParseFS(files, "layout.html", name)
		if err != nil {
			return nil, err
		}
	}
	return parsed, nil
}
