package host

// A Runtime is all that a store offers through this package.
type Runtime[Lock, Option, Claim, Event any] interface {
	Host[Lock, Option, Claim, Event]
	CommandLine[Lock, Option]
	TestControls[Lock]
}

// A Handle carries a store's [Runtime]. The store embeds the Handle through an unexported
// alias, and so gains an unexported method of this package, which only [Of] can call.
type Handle[R any] struct{ value R }

// NewHandle returns the handle for a store to embed.
func NewHandle[R any](runtime R) Handle[R] { return Handle[R]{runtime} }

func (h Handle[R]) runtime() R { return h.value }

// Of returns the [Runtime] of a *dblock.Store.
func Of[R any](store interface{ runtime() R }) R { return store.runtime() }
