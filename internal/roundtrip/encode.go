package roundtrip

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// Encode returns value as JSON of at most limit bytes. It returns an error if there is no such JSON, or if that JSON
// does not decode. If the JSON decodes to something other than value, Encode returns the JSON together with the first
// loss.
func Encode[T any](value *T, limit int) ([]byte, *Loss, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		path := unencodablePath(reflect.ValueOf(value).Elem(), 0)
		return nil, nil, fmt.Errorf("%s %s", describePath(path), describeMarshalError(err))
	}
	if err := checkSize(encoded, limit); err != nil {
		return nil, nil, err
	}

	decoded, err := Unmarshal[T](encoded)
	if err != nil {
		return nil, nil, err
	}
	return encoded, firstLoss(value, decoded), nil
}

func checkSize(encoded []byte, limit int) error {
	if len(encoded) > limit {
		return fmt.Errorf("it is %d bytes long: the limit is %d", len(encoded), limit)
	}
	return nil
}

// Unmarshal decodes JSON, with errors that quote no value. The result is never nil, and after an error it has whatever
// could be decoded.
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

// describeMarshalError completes a sentence about an error of json.Marshal, whose own text may quote a part of the value.
func describeMarshalError(err error) string {
	if unsupported, ok := errors.AsType[*json.UnsupportedTypeError](err); ok {
		return fmt.Sprintf("is a %v, for which JSON has no form", unsupported.Type)
	}
	if _, ok := errors.AsType[*json.UnsupportedValueError](err); ok {
		return "is NaN, an infinity or a cycle, for which JSON has no form"
	}
	return fmt.Sprintf("gave a %T", err)
}

// maxUnencodableDepth ends the search for an unencodable part, which would go on for ever in a cycle.
const maxUnencodableDepth = 12

// unencodablePath returns the path to the innermost part of value that json.Marshal refuses.
func unencodablePath(value reflect.Value, depth int) string {
	if depth == maxUnencodableDepth || hasMarshaler(value.Type()) {
		return ""
	}
	for step, part := range partsOf(value) {
		if _, err := marshalValue(part); err != nil {
			return joinPath(step, unencodablePath(part, depth+1))
		}
	}
	return ""
}
