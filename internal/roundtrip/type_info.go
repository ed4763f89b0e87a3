package roundtrip

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"iter"
	"reflect"
	"strings"
	"sync"
)

// A shape is what this package needs to know of a type. Working that out is slow, so shapes are cached.
type shape struct {
	marshals, unmarshals bool
	// equal is the name of the method by which the type compares its values, if it has one.
	equal string
	// private is set if the unexported fields are the type's own business.
	private bool
	// fields are a struct's own, but for those that are tagged json:"-".
	fields []reflect.StructField
	// byName has the index of the field, perhaps an embedded one, behind each JSON name.
	byName map[string][]int
}

var shapes sync.Map // from reflect.Type to *shape

func shapeOf(t reflect.Type) *shape {
	if cached, ok := shapes.Load(t); ok {
		return cached.(*shape)
	}
	s := &shape{marshals: hasMarshaler(t), unmarshals: hasUnmarshaler(t), equal: equalMethod(t)}
	if t.Kind() == reflect.Struct {
		s.readFields(t)
	}
	shapes.Store(t, s)
	return s
}

func (s *shape) readFields(t reflect.Type) {
	borrowsMarshaler := false
	for field := range t.Fields() {
		if field.Tag.Get("json") == "-" {
			continue
		}
		s.fields = append(s.fields, field)
		if field.Anonymous && hasMarshaler(field.Type) {
			borrowsMarshaler = true
		}
	}
	// A marshaler that is promoted from an embedded field knows nothing of the other fields.
	// The unexported fields of a protocol buffer message are caches.
	_, isMessage := reflect.PointerTo(t).MethodByName("ProtoReflect")
	s.private = isMessage || s.marshals && s.unmarshals && !borrowsMarshaler

	s.byName = map[string][]int{}
	for _, field := range reflect.VisibleFields(t) {
		tagged, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if !field.IsExported() || field.Tag.Get("json") == "-" {
			continue
		}
		name := cmp.Or(tagged, field.Name)
		if other, taken := s.byName[name]; !taken || len(field.Index) < len(other) {
			s.byName[name] = field.Index
		}
	}
}

func implements[I any](t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[I]()) || reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

func hasMarshaler(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t)
}

func hasUnmarshaler(t reflect.Type) bool {
	return implements[json.Unmarshaler](t) || implements[encoding.TextUnmarshaler](t)
}

// equalMethod looks for Equal as time.Time has it, or Cmp as big.Int does. One that is promoted takes another type, and so does not count.
func equalMethod(t reflect.Type) string {
	pointer := reflect.PointerTo(t)
	for name, result := range map[string]reflect.Kind{"Equal": reflect.Bool, "Cmp": reflect.Int} {
		method, ok := pointer.MethodByName(name)
		if !ok || method.Type.NumIn() != 2 || method.Type.NumOut() != 1 {
			continue
		}
		other := method.Type.In(1)
		if (other == t || other == pointer) && method.Type.Out(0).Kind() == result {
			return name
		}
	}
	return ""
}

// callEqual calls the method that equalMethod has found.
func callEqual(name string, a, b reflect.Value) bool {
	method := pointerTo(a).MethodByName(name)
	if method.Type().In(0) != b.Type() {
		b = pointerTo(b)
	}
	result := method.Call([]reflect.Value{b})[0]
	if result.Kind() == reflect.Bool {
		return result.Bool()
	}
	return result.Int() == 0
}

// pointerTo returns a pointer to v, or to a copy if v has no address.
func pointerTo(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v.Addr()
	}
	pointer := reflect.New(v.Type())
	pointer.Elem().Set(v)
	return pointer
}

// marshal encodes v as package json does where v stands: a method of the pointer is used only if v has an address.
func marshal(v reflect.Value) ([]byte, error) {
	if !v.CanInterface() {
		return nil, nil
	}
	if v.CanAddr() {
		v = v.Addr()
	}
	return json.Marshal(v.Interface())
}

// parts yields what v directly contains, each with its step in a path.
func parts(v reflect.Value) iter.Seq2[string, reflect.Value] {
	return func(yield func(string, reflect.Value) bool) {
		switch v.Kind() {
		case reflect.Pointer, reflect.Interface:
			if !v.IsNil() {
				yield("", v.Elem())
			}
		case reflect.Struct:
			for _, field := range shapeOf(v.Type()).fields {
				if !yield(field.Name, v.Field(field.Index[0])) {
					return
				}
			}
		case reflect.Slice, reflect.Array:
			for i := range v.Len() {
				if !yield(indexStep(i), v.Index(i)) {
					return
				}
			}
		case reflect.Map:
			for key, element := range v.Seq2() {
				if !yield(keyStep(v.Type(), key), element) {
					return
				}
			}
		default:
		}
	}
}

// collectFieldNames adds the JSON names of the fields in v, and the keys of its maps of interfaces.
// visited is for cycles, which a field that is not encoded may have.
func collectFieldNames(v reflect.Value, names map[string]bool, visited map[visit]bool) {
	s := shapeOf(v.Type())
	if s.marshals {
		return
	}
	if v.Kind() == reflect.Pointer || v.Kind() == reflect.Map || v.Kind() == reflect.Slice {
		here := visit{a: v.Pointer(), kind: v.Type()}
		if visited[here] {
			return
		}
		visited[here] = true
	}
	for name := range s.byName {
		names[name] = true
	}
	for step, part := range parts(v) {
		if v.Kind() == reflect.Map {
			names[step] = true
		}
		if part.CanInterface() {
			collectFieldNames(part, names, visited)
		}
	}
}

func indexStep(i int) string { return fmt.Sprintf("[%d]", i) }

// anyKey stands in a path for a key that is the user's data.
const anyKey = "[*]"

// keyStep names a key only in a map of interfaces, whose keys are in effect the names of fields.
func keyStep(mapType reflect.Type, key reflect.Value) string {
	if key.Kind() == reflect.String && mapType.Elem().Kind() == reflect.Interface {
		return key.String()
	}
	return anyKey
}
