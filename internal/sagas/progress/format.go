package progress

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
)

// Progress is stored as JSON, in one of two formats. A saga keeps one of them for life, since its steps decide which.
//
//   - A straight saga has format 1, which every release reads and writes: see format_straight.go.
//   - A workflow has format 2: see format_workflow.go. It is a saga with a step that has If, NotBefore, ForEach, Optional or children.

func isWorkflow(steps []Step) bool {
	return slices.ContainsFunc(steps, func(s Step) bool { return s.NeedsDecision() || s.Optional || s.IsGroup() })
}

// Encode returns the stored form of everything but the branches of items, for which see [Progress.ChangedItems].
func (p Progress) Encode() []byte {
	if isWorkflow(p.Steps) {
		return marshal(p.asWorkflow())
	}
	return marshal(p.asStraight())
}

// Decode is the reverse of Encode. If [Progress.LacksItems] is true of the result, no transition may be applied to it yet.
func Decode(encoded []byte) (Progress, error) {
	// Every format but the first begins with its number.
	if bytes.HasPrefix(encoded, []byte(`{"format":`)) {
		return decodeWorkflow(encoded)
	}
	return decodeStraight(encoded)
}

// marshal is for the types of this package. They have only numbers and text, so it cannot fail.
func marshal[T any](value T) []byte {
	encoded, _ := json.Marshal(value)
	return encoded
}

var errInconsistent = errors.New("its parts do not fit together")

// checkIndexes keeps a row that somebody has damaged from causing a panic.
func (p Progress) checkIndexes() error {
	knownPhase := slices.Contains([]Phase{Doing, Confirming, Undoing, Finished, Undone}, p.Phase)
	knownPlace := p.At >= -1 && p.At <= len(p.Steps)
	if !knownPhase || !knownPlace || len(p.Steps) == 0 {
		return errInconsistent
	}
	if slices.ContainsFunc(p.History, func(e Entry) bool { return e.Step < 0 || e.Step > len(p.Steps) }) {
		return errInconsistent
	}
	return nil
}

// A signal in the caller's transaction cannot read the row. It has the database look for the following
// pieces of text in the stored progress. None can occur inside a JSON string, where every quote is escaped.

// AwaitPatterns returns texts of which the progress contains one if, and only if, it has a step of this name with Await.
func AwaitPatterns(step string) [][]byte {
	var patterns [][]byte
	for _, local := range []bool{false, true} {
		for _, pivot := range []bool{false, true} {
			encoded := marshal(Step{Name: step, Local: local, Pivot: pivot, Await: true})
			patterns = append(patterns, bytes.TrimSuffix(encoded, []byte("}")))
		}
	}
	return patterns
}

// RollingBackPattern returns a text that the progress contains if, and only if, it is [Progress.RollingBack].
func RollingBackPattern() []byte { return []byte(`"cause":`) }

// SkippedPattern returns a text that the progress contains if, and only if, the saga has gone on without this step's signal.
func SkippedPattern(step string) []byte { return marshal(unawaited{Step: step}) }
