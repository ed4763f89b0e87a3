package saga

import (
	"bytes"
	"reflect"
	"sync"

	"github.com/dblock/dblock/internal/roundtrip"
)

// A step's items usually come from a list in the state. If each branch decoded that list again, the time for
// each item would grow with their number. So a large state that a branch has left untouched goes to the next branch.

// smallestReused is the size of JSON from which comparing a state is much cheaper than decoding it.
const smallestReused = 1 << 10

// A lentState is a decoded state, which one branch has at a time.
type lentState[S any] struct {
	stateJSON []byte
	state     *S
	// pristine is a second copy, which no branch is given. It is nil until the state has been handed back once.
	pristine *S
}

// borrowState returns a decoded state that is as good as fresh. spares belongs to one saga.
func borrowState[S any](spares *sync.Pool, stateJSON []byte) (*lentState[S], error) {
	if len(stateJSON) >= smallestReused {
		if spare, ok := spares.Get().(*lentState[S]); ok && bytes.Equal(spare.stateJSON, stateJSON) {
			return spare, nil
		}
	}
	state, err := decode[S](stateJSON)
	return &lentState[S]{stateJSON: stateJSON, state: state}, err
}

// handBack reports whether the branch has left the state's data unchanged. The branch must not use the state afterwards.
func (l *lentState[S]) handBack(spares *sync.Pool) bool {
	if len(l.stateJSON) < smallestReused {
		return l.unchanged()
	}
	if l.pristine == nil {
		l.pristine, _ = decode[S](l.stateJSON) // the same JSON has been decoded before
	}
	// Unlike JSON, DeepEqual also sees the fields that are not stored.
	if !reflect.DeepEqual(l.state, l.pristine) {
		return l.unchanged()
	}
	spares.Put(l)
	return true
}

func (l *lentState[S]) unchanged() bool { return roundtrip.Unchanged(l.stateJSON, l.state) }
