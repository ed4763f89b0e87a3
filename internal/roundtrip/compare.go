package roundtrip

import (
	"bytes"
	"encoding/json"
	"math"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The reasons for a loss.
const (
	reasonUnexported = `is unexported, so JSON leaves it out: export it, give its type MarshalJSON and UnmarshalJSON, or tag it json:"-"`
	reasonChanged    = "comes back from JSON with another value: look for two fields with one JSON name, or a marshaler that rounds it or leaves it out"
	reasonNotUTF8    = "is not valid UTF-8, which JSON would replace: use a []byte"
	reasonRounded    = "has a number that an interface rounds to a float64: use a typed field, or a string"
)

// difference returns the first part of original that decoded lacks, or nil if there is none.
// A zero value is never lost, even if an unmarshaler replaces it with a default.
func difference[T any](original, decoded *T) *Loss {
	return new(comparison).compare(reflect.ValueOf(original).Elem(), reflect.ValueOf(decoded).Elem())
}

// A comparison walks a value and its decoded copy together.
type comparison struct {
	// visited is made once the walk meets a type with its own unmarshaler, since only that can give the copy a cycle.
	visited map[visit]bool
	// untyped counts the interfaces that the walk is inside. A reader sees only the JSON of what they hold.
	untyped int
}

type visit struct {
	a, b uintptr
	kind reflect.Type
}

// compare takes two values of one type.
func (c *comparison) compare(a, b reflect.Value) *Loss {
	if a.Kind() == reflect.Pointer || a.Kind() == reflect.Interface {
		return c.compareReferences(a, b)
	}
	s := shapeOf(a.Type())
	if s.unmarshals && c.visited == nil {
		c.visited = map[visit]bool{}
	}
	if c.untyped > 0 && !s.marshals && !isExactFloat(a) {
		return &Loss{Reason: reasonRounded}
	}
	if !s.marshals || !a.CanInterface() {
		return c.compareParts(a, b)
	}

	// A type with its own marshaler may have several forms of one value, as a time and a big number do.
	switch {
	case c.untyped > 0 && !s.unmarshals:
		return nil
	case a.IsZero(), reflect.DeepEqual(a.Interface(), b.Interface()):
		return nil
	case a.Type() == reflect.TypeFor[json.RawMessage]():
		return nil // it is only compacted
	case s.equal != "" && callEqual(s.equal, a, b):
		return nil
	case s.equal != "":
		return &Loss{Reason: reasonChanged}
	}
	if loss := c.compareParts(a, b); loss != nil {
		return loss
	}
	if s.private && !sameJSON(a, b) {
		return &Loss{Reason: reasonChanged}
	}
	return nil
}

// sameJSON reports whether a and b encode alike, as far as that can be told: a marshaler that encrypts never repeats itself.
func sameJSON(a, b reflect.Value) bool {
	first, _ := marshal(a) // the whole value has been encoded, so this part can be
	copied, err := marshal(b)
	if err == nil && bytes.Equal(first, copied) {
		return true
	}
	second, _ := marshal(a)
	return !bytes.Equal(first, second)
}

func (c *comparison) compareReferences(a, b reflect.Value) *Loss {
	switch {
	case a.IsNil():
		return nil
	case a.Kind() == reflect.Interface && (b.IsNil() || a.Elem().Type() != b.Elem().Type()):
		return c.compareUntyped(a.Elem(), b)
	case b.IsNil():
		if encoded, _ := marshal(a); string(encoded) == "null" && isEmpty(a.Elem()) {
			return nil
		}
		return &Loss{Reason: reasonChanged}
	case a.Kind() == reflect.Pointer && c.repeats(a, b):
		return nil
	}
	return c.compare(a.Elem(), b.Elem())
}

// repeats reports whether the walk has been at this pair of pointers, maps or slices before.
func (c *comparison) repeats(a, b reflect.Value) bool {
	if c.visited == nil {
		return false
	}
	v := visit{a.Pointer(), b.Pointer(), a.Type()}
	seen := c.visited[v]
	c.visited[v] = true
	return seen
}

// compareUntyped is for a value in an interface, which comes back as JSON's own maps, slices, strings and float64s.
// That is no loss as long as the JSON has all of the value, and its numbers fit.
func (c *comparison) compareUntyped(a, decoded reflect.Value) *Loss {
	encoded, err := marshal(a)
	if err != nil || encoded == nil {
		return &Loss{Reason: reasonChanged}
	}
	tree := parse(encoded)
	if decoded.IsNil() && !tree.isNull() {
		if isEmpty(a) {
			return nil
		}
		return &Loss{Reason: reasonChanged}
	}
	if tree.rounds() {
		return &Loss{Reason: reasonRounded}
	}
	typed := reflect.New(a.Type())
	if json.Unmarshal(encoded, typed.Interface()) != nil {
		return nil //nolint:nilerr // the type is made only for writing, and nobody will decode into it
	}
	c.untyped++
	defer func() { c.untyped-- }()
	return c.compare(a, typed.Elem())
}

// isExactFloat reports false for an integer that no float64 equals, even if one is written with the same digits.
func isExactFloat(v reflect.Value) bool {
	var exact big.Float
	switch {
	case v.CanInt():
		exact.SetInt64(v.Int())
	case v.CanUint():
		exact.SetUint64(v.Uint())
	}
	_, accuracy := exact.Float64()
	return accuracy == big.Exact
}

// rounds reports whether a number in the tree would be changed by a float64.
func (n *node) rounds() bool {
	if n.isNumber() {
		return !fitsFloat(n.text)
	}
	for _, child := range n.children {
		if child.rounds() {
			return true
		}
	}
	return false
}

// fitsFloat reports whether a number is still the same after it has been read into a float64, and written again.
func fitsFloat(number []byte) bool {
	const safeDigits = 15
	if len(number) <= safeDigits && !bytes.ContainsAny(number, "eE") {
		return true
	}
	f, err := strconv.ParseFloat(string(number), 64)
	if err != nil {
		return false
	}
	return sameNumber(number, strconv.AppendFloat(nil, f, 'e', -1, 64))
}

func sameNumber(a, b []byte) bool {
	x, okX := new(big.Rat).SetString(string(a))
	y, okY := new(big.Rat).SetString(string(b))
	return okX && okY && x.Cmp(y) == 0
}

// compareParts compares by structure.
func (c *comparison) compareParts(a, b reflect.Value) *Loss {
	switch a.Kind() {
	case reflect.Struct:
		return c.compareFields(a, b)
	case reflect.Slice, reflect.Array:
		return c.compareElements(a, b)
	case reflect.Map:
		return c.compareEntries(a, b)
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		if a.IsZero() || !b.IsZero() {
			return nil
		}
	case reflect.String:
		if a.String() == b.String() || a.Len() == 0 {
			return nil
		}
		if !utf8.ValidString(a.String()) {
			return &Loss{Reason: reasonNotUTF8}
		}
	default:
		if a.Equal(b) || a.IsZero() || isNaN(a) && isNaN(b) {
			return nil
		}
	}
	return &Loss{Reason: reasonChanged}
}

func isNaN(v reflect.Value) bool { return v.CanFloat() && math.IsNaN(v.Float()) }

func (c *comparison) compareFields(a, b reflect.Value) *Loss {
	s := shapeOf(a.Type())
	private := s.private && a.CanInterface() // inside an unexported field, no marshaler has been called
	for _, field := range s.fields {
		hidden := !field.IsExported() && !embedsStruct(field)
		if hidden && private {
			continue
		}
		loss := c.compareField(field, a, b)
		if loss == nil {
			continue
		}
		if hidden {
			return &Loss{Path: field.Name, Reason: reasonUnexported}
		}
		return loss.under(field.Name)
	}
	return nil
}

// compareField compares one field of the structs a and b.
func (c *comparison) compareField(field reflect.StructField, a, b reflect.Value) *Loss {
	original, copied := a.Field(field.Index[0]), b.Field(field.Index[0])
	switch {
	case c.untyped > 0 && isQuoted(field):
		return nil // the number is a string in the JSON, so no float64 rounds it
	case field.Anonymous && original.Kind() == reflect.Pointer && !original.IsNil() && copied.IsNil() && original.Elem().IsZero():
		return nil // none of its fields was in the JSON, so the decoder had no need to make it
	case embedsStruct(field) && !field.IsExported() && shapeOf(field.Type).private && a.CanInterface():
		// Reflection may not call this field's marshaler, but the struct has it by promotion.
		if sameJSON(a, b) {
			return nil
		}
	}
	return c.compare(original, copied)
}

// isQuoted reports whether a field is an integer that its tag has written as a string.
func isQuoted(field reflect.StructField) bool {
	value := reflect.Zero(field.Type)
	if field.Type.Kind() == reflect.Pointer {
		value = reflect.Zero(field.Type.Elem())
	}
	options := strings.Split(field.Tag.Get("json"), ",")[1:]
	return (value.CanInt() || value.CanUint()) && slices.Contains(options, "string")
}

// embedsStruct reports whether package json looks inside a field, even if that is unexported.
func embedsStruct(field reflect.StructField) bool {
	t := field.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return field.Anonymous && t.Kind() == reflect.Struct
}

func (c *comparison) compareElements(a, b reflect.Value) *Loss {
	switch {
	case a.Len() == 0:
		return nil
	case a.Len() != b.Len():
		return &Loss{Reason: reasonChanged}
	case a.Kind() != reflect.Slice:
	case a.Type().Elem().Kind() == reflect.Uint8 && bytes.Equal(a.Bytes(), b.Bytes()), c.repeats(a, b):
		return nil
	}
	for i := range a.Len() {
		if loss := c.compare(a.Index(i), b.Index(i)); loss != nil {
			return loss.under(indexStep(i))
		}
	}
	return nil
}

func (c *comparison) compareEntries(a, b reflect.Value) *Loss {
	if a.Len() == 0 || c.repeats(a, b) {
		return nil
	}
	if !a.CanInterface() { // reflect does not let the keys of an unexported map be looked up
		if a.Len() != b.Len() {
			return &Loss{Reason: reasonChanged}
		}
		return nil
	}
	for key, element := range a.Seq2() {
		copied := b.MapIndex(key)
		if !copied.IsValid() {
			var loss *Loss
			if copied, loss = c.findByDecodedKey(key, b); loss != nil {
				return loss.under(anyKey)
			}
		}
		if loss := c.compare(element, copied); loss != nil {
			return loss.under(keyStep(a.Type(), key))
		}
	}
	if b.Len() < a.Len() { // two keys have one text
		return &Loss{Path: anyKey, Reason: reasonChanged}
	}
	return nil
}

// findByDecodedKey looks in a decoded map for a key that is not == to its own copy, as a time with a monotonic reading is not.
func (c *comparison) findByDecodedKey(key, decoded reflect.Value) (reflect.Value, *Loss) {
	if key.Kind() == reflect.String && !utf8.ValidString(key.String()) {
		return reflect.Value{}, &Loss{Reason: reasonNotUTF8}
	}
	for other, element := range decoded.Seq2() {
		if !key.IsZero() && c.compare(key, other) == nil {
			return element, nil
		}
	}
	return reflect.Value{}, &Loss{Reason: reasonChanged}
}

// isEmpty reports whether v has nothing to lose.
func isEmpty(v reflect.Value) bool {
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		return v.Len() == 0
	}
	return v.IsZero()
}
