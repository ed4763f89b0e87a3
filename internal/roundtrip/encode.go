// Package roundtrip stores Go values as JSON, and takes care that what is read back is what was written.
//
// [Encode] reports a value that JSON would lose. [Decode] and [Document.Update] keep the fields that this
// process does not know. [Fingerprint] and [Earlier] recognise a value after its type has gained a field.
//
// No error quotes a value. An error names a field by its path, which includes the keys of a map of interfaces, and of no other map.
package roundtrip

import (
	"encoding/json"
	"errors"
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

func (l *Loss) String() string { return describePath(l.Path) + " " + l.Reason }

// under returns the loss as it is seen from one level up. A nil loss stays nil.
func (l *Loss) under(step string) *Loss {
	if l != nil {
		l.Path = joinPath(step, l.Path)
	}
	return l
}

func joinPath(outer, inner string) string {
	if outer == "" || inner == "" || strings.HasPrefix(inner, "[") {
		return outer + inner
	}
	return outer + "." + inner
}

func describePath(path string) string {
	if path == "" {
		return "the value"
	}
	return fmt.Sprintf("the field %q", check.Clip(path, 200))
}

// Encode returns value as JSON of at most limit bytes. It gives an error if there is no such JSON, or if that does not decode.
// If the JSON decodes to something else than value, Encode returns it together with the first loss.
func Encode[T any](value *T, limit int) ([]byte, *Loss, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, nil, fmt.Errorf("%s %s", describePath(unencodable(reflect.ValueOf(value).Elem(), 0)), withoutValues(err))
	}
	if err := checkSize(encoded, limit); err != nil {
		return nil, nil, err
	}
	decoded, err := Unmarshal[T](encoded)
	if err != nil {
		return nil, nil, err
	}
	return encoded, difference(value, decoded), nil
}

func checkSize(encoded []byte, limit int) error {
	if len(encoded) > limit {
		return fmt.Errorf("it is %d bytes long: the limit is %d", len(encoded), limit)
	}
	return nil
}

// Unmarshal decodes JSON. The result is never nil, and after an error it has whatever could be decoded.
func Unmarshal[T any](encoded []byte) (*T, error) {
	value := new(T)
	err := json.Unmarshal(encoded, value)
	if err == nil {
		return value, nil
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return value, fmt.Errorf("%s is not a %v", describePath(mismatch.Field), mismatch.Type)
	}
	return value, fmt.Errorf("decoding gave a %T", err)
}

// withoutValues describes an error of json.Marshal, whose own text may quote a part of the value.
func withoutValues(err error) string {
	if unsupported, ok := errors.AsType[*json.UnsupportedTypeError](err); ok {
		return fmt.Sprintf("is a %v, for which JSON has no form", unsupported.Type)
	}
	if _, ok := errors.AsType[*json.UnsupportedValueError](err); ok {
		return "is NaN, an infinity or a cycle, for which JSON has no form"
	}
	return fmt.Sprintf("gave a %T", err)
}

// unencodable returns the path to the innermost part of v that json.Marshal refuses. The bound on the depth is for cycles.
func unencodable(v reflect.Value, depth int) string {
	const deepest = 12
	if depth == deepest || hasMarshaler(v.Type()) {
		return ""
	}
	for step, part := range parts(v) {
		if _, err := marshal(part); err != nil {
			return joinPath(step, unencodable(part, depth+1))
		}
	}
	return ""
}
