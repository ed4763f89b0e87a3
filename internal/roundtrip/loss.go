package roundtrip

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/dblock/dblock/internal/check"
)

// A Loss is a part of a value that does not survive being stored.
type Loss struct {
	// Path leads to the field, as in "Items[2].Price.cents". It is empty for the whole value.
	Path string
	// Reason completes a sentence about the field, and names the cure if there is one.
	Reason string
}

// These are the reasons for a loss.
const (
	reasonUnexported = `is unexported, so JSON leaves it out: ` +
		`export it, give its type MarshalJSON and UnmarshalJSON, or tag it json:"-"`
	reasonChanged = "comes back from JSON with another value: " +
		"look for two fields with one JSON name, or a marshaler that rounds it or leaves it out"
	reasonNotUTF8       = "is not valid UTF-8, which JSON would replace: use a []byte"
	reasonRounded       = "has a number that an interface rounds to a float64: use a typed field, or a string"
	reasonStoredRounded = "has a stored number that its type rounds: use a typed field, or a string"
	reasonUnrecognized  = "had fields that this process does not know, and cannot be recognised after the step, so they were not kept"
)

// String returns the loss as a sentence.
func (l *Loss) String() string { return describePath(l.Path) + " " + l.Reason }

// under puts one more step at the start of the loss's path, and returns the loss.
func (l *Loss) under(step string) *Loss {
	l.Path = joinPath(step, l.Path)
	return l
}

// joinPath joins two parts of a path, with a dot before a field's name.
func joinPath(outer, inner string) string {
	if outer == "" || inner == "" || strings.HasPrefix(inner, "[") {
		return outer + inner
	}
	return outer + "." + inner
}

// describePath returns the subject of a sentence about what is at path.
func describePath(path string) string {
	if path == "" {
		return "the value"
	}
	return fmt.Sprintf("the field %q", check.Clip(path, 200))
}

// indexStep returns the step in a path for a list's element.
func indexStep(index int) string { return fmt.Sprintf("[%d]", index) }

// hiddenKeyStep stands in a path for a map's key, which is the user's data.
const hiddenKeyStep = "[*]"

// keyStep returns the step in a path for a map's entry. It shows the key only in a map of interfaces,
// whose keys are in effect the names of fields.
func keyStep(mapType reflect.Type, key reflect.Value) string {
	if key.Kind() == reflect.String && mapType.Elem().Kind() == reflect.Interface {
		return key.String()
	}
	return hiddenKeyStep
}
