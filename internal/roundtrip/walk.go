package roundtrip

import (
	"encoding/json"
	"iter"
	"reflect"
)

// partsOf yields what value directly contains, each part with its step in a path.
func partsOf(value reflect.Value) iter.Seq2[string, reflect.Value] {
	return func(yield func(string, reflect.Value) bool) {
		switch value.Kind() {
		case reflect.Pointer, reflect.Interface:
			if !value.IsNil() {
				yield("", value.Elem())
			}

		case reflect.Struct:
			for _, field := range infoOf(value.Type()).fields {
				if !yield(field.Name, value.Field(field.Index[0])) {
					return
				}
			}

		case reflect.Slice, reflect.Array:
			for i := range value.Len() {
				if !yield(indexStep(i), value.Index(i)) {
					return
				}
			}

		case reflect.Map:
			for key, element := range value.Seq2() {
				if !yield(keyStep(value.Type(), key), element) {
					return
				}
			}

		default: // a value of any other kind has no parts
		}
	}
}

// fieldNamesIn returns the JSON names of the fields in value, at any depth, and the keys of its maps of interfaces.
func fieldNamesIn(value reflect.Value) map[string]bool {
	collector := nameCollector{names: map[string]bool{}, visited: map[reference]bool{}}
	collector.collect(value)
	return collector.names
}

// A reference identifies a pointer, a map or a slice, so that a walk can tell when it has come round a cycle.
type reference struct {
	address   uintptr
	valueType reflect.Type
}

func referenceTo(value reflect.Value) reference {
	return reference{address: value.Pointer(), valueType: value.Type()}
}

// A nameCollector is the state of fieldNamesIn.
type nameCollector struct {
	names map[string]bool
	// visited is for cycles. A value that has been encoded may still have one, in a field that is not encoded.
	visited map[reference]bool
}

func (c nameCollector) collect(value reflect.Value) {
	info := infoOf(value.Type())
	if info.hasMarshaler {
		return
	}

	kind := value.Kind()
	if kind == reflect.Pointer || kind == reflect.Map || kind == reflect.Slice {
		here := referenceTo(value)
		if c.visited[here] {
			return
		}
		c.visited[here] = true
	}

	for name := range info.indexByJSONName {
		c.names[name] = true
	}
	for step, part := range partsOf(value) {
		if kind == reflect.Map {
			c.names[step] = true
		}
		if part.CanInterface() {
			c.collect(part)
		}
	}
}

// marshalValue encodes a part of a larger value as package json would there: it uses a pointer's methods only if the
// part has an address. For a part that was reached through an unexported field, it returns neither JSON nor an error.
func marshalValue(value reflect.Value) ([]byte, error) {
	if !value.CanInterface() {
		return nil, nil
	}
	if value.CanAddr() {
		value = value.Addr()
	}
	return json.Marshal(value.Interface())
}

// pointerTo returns a pointer to value, or to a copy if value has no address.
func pointerTo(value reflect.Value) reflect.Value {
	if value.CanAddr() {
		return value.Addr()
	}
	pointer := reflect.New(value.Type())
	pointer.Elem().Set(value)
	return pointer
}

// isEmpty reports whether value has nothing to lose.
func isEmpty(value reflect.Value) bool {
	if value.Kind() == reflect.Slice || value.Kind() == reflect.Map {
		return value.Len() == 0
	}
	return value.IsZero()
}
