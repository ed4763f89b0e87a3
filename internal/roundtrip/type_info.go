package roundtrip

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// A typeInfo is what this package needs to know of a type. Working that out is slow, so the results are cached.
type typeInfo struct {
	hasMarshaler   bool
	hasUnmarshaler bool
	// equalMethod is the name of the method by which the type compares its values, or "" if it has none.
	equalMethod string

	// The rest is only for structs.

	// opaque is set if the type itself decides what to store, so that an unexported field that does not come back is no loss.
	opaque bool
	// fields are the struct's own fields, except those that are tagged json:"-".
	fields []reflect.StructField
	// indexByJSONName has the index of the field behind each JSON name. That field may be in an embedded struct.
	indexByJSONName map[string][]int
}

var typeInfos sync.Map // from a reflect.Type to its *typeInfo

func infoOf(t reflect.Type) *typeInfo {
	if cached, ok := typeInfos.Load(t); ok {
		return cached.(*typeInfo)
	}

	info := &typeInfo{
		hasMarshaler:   hasMarshaler(t),
		hasUnmarshaler: hasUnmarshaler(t),
		equalMethod:    findEqualMethod(t),
	}
	if t.Kind() == reflect.Struct {
		info.opaque = isOpaque(t)
		info.fields = ownFields(t)
		info.indexByJSONName = indexFieldsByJSONName(t)
	}
	typeInfos.Store(t, info)
	return info
}

// isOpaque reports whether a struct type's unexported fields are its own business.
func isOpaque(t reflect.Type) bool {
	// The unexported fields of a protocol buffer message are caches.
	if _, ok := reflect.PointerTo(t).MethodByName("ProtoReflect"); ok {
		return true
	}

	// A marshaler that is promoted from an embedded field knows nothing of the other fields.
	marshalerIsPromoted := slices.ContainsFunc(ownFields(t), func(field reflect.StructField) bool {
		return field.Anonymous && hasMarshaler(field.Type)
	})
	return hasMarshaler(t) && hasUnmarshaler(t) && !marshalerIsPromoted
}

// ownFields returns a struct type's fields, except those that are tagged json:"-".
func ownFields(t reflect.Type) []reflect.StructField {
	var fields []reflect.StructField
	for field := range t.Fields() {
		if !isSkipped(field) {
			fields = append(fields, field)
		}
	}
	return fields
}

// indexFieldsByJSONName finds the field behind each of a struct type's JSON names. Of two with one name, the less
// deeply embedded wins.
func indexFieldsByJSONName(t reflect.Type) map[string][]int {
	indexes := map[string][]int{}
	for _, field := range reflect.VisibleFields(t) {
		if !field.IsExported() || isSkipped(field) {
			continue
		}

		taggedName, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		name := cmp.Or(taggedName, field.Name)
		other, taken := indexes[name]
		if !taken || len(field.Index) < len(other) {
			indexes[name] = field.Index
		}
	}
	return indexes
}

// isSkipped reports whether a field is tagged json:"-".
func isSkipped(field reflect.StructField) bool { return field.Tag.Get("json") == "-" }

// isQuotedInteger reports whether a field is an integer whose tag has it written as a string.
func isQuotedInteger(field reflect.StructField) bool {
	zero := reflect.Zero(withoutPointer(field.Type))
	tagOptions := strings.Split(field.Tag.Get("json"), ",")[1:]
	return (zero.CanInt() || zero.CanUint()) && slices.Contains(tagOptions, "string")
}

// isEmbeddedStruct reports whether a field is one that package json looks inside, even if the field is unexported.
func isEmbeddedStruct(field reflect.StructField) bool {
	return field.Anonymous && withoutPointer(field.Type).Kind() == reflect.Struct
}

// withoutPointer returns what a pointer type points to, and any other type as it is.
func withoutPointer(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// implements reports whether t, or a pointer to t, implements the interface I.
func implements[I any](t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[I]()) || reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

func hasMarshaler(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t)
}

func hasUnmarshaler(t reflect.Type) bool {
	return implements[json.Unmarshaler](t) || implements[encoding.TextUnmarshaler](t)
}

// findEqualMethod looks for a method Equal as time.Time has it, or Cmp as big.Int has it. It returns the method's name, or "".
func findEqualMethod(t reflect.Type) string {
	for name, result := range map[string]reflect.Kind{"Equal": reflect.Bool, "Cmp": reflect.Int} {
		if hasComparisonMethod(t, name, result) {
			return name
		}
	}
	return ""
}

// hasComparisonMethod reports whether t has a method that takes another t, or a pointer to one, and has one result of this kind.
// A method that is promoted from an embedded field takes that field's type, and so does not count.
func hasComparisonMethod(t reflect.Type, name string, result reflect.Kind) bool {
	pointer := reflect.PointerTo(t)
	method, ok := pointer.MethodByName(name)
	if !ok || method.Type.NumIn() != 2 || method.Type.NumOut() != 1 { // the receiver is the first input
		return false
	}

	argument := method.Type.In(1)
	return (argument == t || argument == pointer) && method.Type.Out(0).Kind() == result
}

// callEqualMethod reports whether two values are equal by the method that findEqualMethod has found.
func callEqualMethod(name string, receiver, argument reflect.Value) bool {
	method := pointerTo(receiver).MethodByName(name)
	if method.Type().In(0) != argument.Type() {
		argument = pointerTo(argument)
	}

	result := method.Call([]reflect.Value{argument})[0]
	if result.Kind() == reflect.Bool {
		return result.Bool()
	}
	return result.Int() == 0
}
