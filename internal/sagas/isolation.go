package sagas

import (
	"database/sql"
	"strings"
	"sync"

	"github.com/dblock/dblock/internal/sagas/progress"
)

// A Local step may begin with SET TRANSACTION ISOLATION LEVEL. Postgres accepts that statement only before a transaction's first
// query, which here is the insert of the marker, or if it names the level that the transaction already has. So a step whose
// statement is refused is rolled back, and called again at another level, until one fits. That uses no attempt.

// isolationLevels are tried in this order.
var isolationLevels = []sql.IsolationLevel{sql.LevelDefault, sql.LevelSerializable, sql.LevelRepeatableRead, sql.LevelReadCommitted}

// stepLevels remembers the level that last fitted each function of a step.
type stepLevels struct {
	fitted sync.Map // from stepFunction to an index in isolationLevels
}

// A stepFunction names the Do, Undo or Confirm of one step.
type stepFunction struct {
	step   string
	action progress.Action
}

// findFitting calls try with one level after another, until it reports that the level fitted.
func (l *stepLevels) findFitting(function stepFunction, try func(sql.IsolationLevel) (fitted bool)) {
	first := 0
	if remembered, ok := l.fitted.Load(function); ok {
		first = remembered.(int)
	}
	for i := range isolationLevels {
		index := (first + i) % len(isolationLevels)
		if !try(isolationLevels[index]) {
			continue
		}
		if index != first {
			l.fitted.Store(function, index)
		}
		return
	}
}

// asksForAnotherLevel reports whether a step has failed because Postgres refused to change the level.
// It goes by the text, which may be all that the step has kept of the error.
func asksForAnotherLevel(stepErr error) bool {
	return strings.Contains(stepErr.Error(), "SET TRANSACTION ISOLATION LEVEL")
}
