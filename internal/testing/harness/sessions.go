package harness

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/dblock/dblock"
)

// EachSessionSetting runs test under each of the engine's UnusualSessions, one after another, each time on new tables.
// The pool DB and the store A have the settings, and A creates the tables. The store B has the default settings.
func (e *Env) EachSessionSetting(test func(*Env)) {
	for i, parameters := range e.Engine.UnusualSessions() {
		e.T.Run(url.PathEscape(parameters), func(t *testing.T) {
			env := New(t, e.Database.WithParameters(parameters))
			env.Database = e.Database

			prefix := dblock.WithTablePrefix(fmt.Sprint("set", i, "_"))
			env.A = env.StoreOn(env.DB, prefix)
			env.B = env.Store(prefix)
			test(env)
		})
	}
}
