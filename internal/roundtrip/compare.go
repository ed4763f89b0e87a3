package roundtrip

import (
	"bytes"
	"encoding/json"
	"reflect"
	"unicode/utf8"
)

// firstLoss returns the first part of original that decoded lacks, or nil if there is none.
// A zero value is never lost, even if an unmarshaler replaces it with a default.
func firstLoss[T any](original, decoded *T) *Loss {
	return new(comparison).compare(reflect.ValueOf(original).Elem(), reflect.ValueOf(decoded).Elem())
}

// A comparison walks a value and its decoded copy together. Its methods take two values of one type, and return the first loss.
//
// They often ask CanInterface, which is false for a value that was reached through an unexported field.
// No marshaler has been called on such a value, and reflection may not call any of its methods.
type comparison struct {
	// visited is nil until the walk meets a type with its own unmarshaler, since only an unmarshaler can give the copy a cycle.
	visited map[referencePair]bool
	// interfaceDepth counts the interfaces that the walk is inside. A reader sees only the JSON of what an interface holds.
	interfaceDepth int
}

type referencePair struct{ original, decoded reference }

func (c *comparison) insideInterface() bool { return c.interfaceDepth > 0 }

// revisits records a pair of pointers, maps or slices, and reports whether the walk has been at that pair before.
func (c *comparison) revisits(original, decoded reflect.Value) bool {
	if c.visited == nil {
		return false
	}

	pair := referencePair{original: referenceTo(original), decoded: referenceTo(decoded)}
	seen := c.visited[pair]
	c.visited[pair] = true
	return seen
}

// compare compares two values of any kind.
func (c *comparison) compare(original, decoded reflect.Value) *Loss {
	if original.Kind() == reflect.Pointer || original.Kind() == reflect.Interface {
		return c.compareReferences(original, decoded)
	}

	info := infoOf(original.Type())
	if info.hasUnmarshaler && c.visited == nil {
		c.visited = map[referencePair]bool{}
	}

	if c.insideInterface() && !info.hasMarshaler && isInexactAsFloat(original) {
		return &Loss{Reason: reasonRounded}
	}
	if info.hasMarshaler && original.CanInterface() {
		return c.compareMarshalers(info, original, decoded)
	}
	return c.compareByKind(original, decoded)
}

// compareMarshalers compares two values of a type that has its own marshaler.
// Such a type may have several forms of one value, as a time and a big number do.
func (c *comparison) compareMarshalers(info *typeInfo, original, decoded reflect.Value) *Loss {
	switch {
	case c.insideInterface() && !info.hasUnmarshaler:
		return nil // the JSON is all that a reader can want of this value
	case original.IsZero(), reflect.DeepEqual(original.Interface(), decoded.Interface()):
		return nil
	case original.Type() == reflect.TypeFor[json.RawMessage]():
		return nil // raw JSON is only compacted
	}

	if info.equalMethod != "" {
		return lossUnless(callEqualMethod(info.equalMethod, original, decoded))
	}

	if loss := c.compareByKind(original, decoded); loss != nil {
		return loss
	}
	// An opaque type's unexported fields have not been compared, so its JSON has to stand for them.
	return lossUnless(!info.opaque || sameJSON(original, decoded))
}

// lossUnless returns nil if a value has survived, and otherwise a loss which says that the value has changed.
func lossUnless(survived bool) *Loss {
	if survived {
		return nil
	}
	return &Loss{Reason: reasonChanged}
}

// sameJSON reports whether two values encode alike. It also reports true if that cannot be told,
// because the marshaler never repeats itself, as one that encrypts does not.
func sameJSON(original, decoded reflect.Value) bool {
	originalJSON, _ := marshalValue(original) // the whole value has been encoded, so this part can be
	decodedJSON, err := marshalValue(decoded)
	if err == nil && bytes.Equal(originalJSON, decodedJSON) {
		return true
	}

	originalAgain, _ := marshalValue(original)
	return !bytes.Equal(originalJSON, originalAgain)
}

// compareReferences compares two pointers, or two interfaces.
func (c *comparison) compareReferences(original, decoded reflect.Value) *Loss {
	if original.IsNil() {
		return nil
	}

	if original.Kind() == reflect.Interface {
		if decoded.IsNil() || original.Elem().Type() != decoded.Elem().Type() {
			return c.compareInterfaceContent(original.Elem(), decoded)
		}
		return c.compare(original.Elem(), decoded.Elem())
	}

	if decoded.IsNil() {
		// A pointer to a nil slice, for example, is written as null, and comes back as a nil pointer.
		encoded, _ := marshalValue(original)
		return lossUnless(string(encoded) == "null" && isEmpty(original.Elem()))
	}
	if c.revisits(original, decoded) {
		return nil
	}
	return c.compare(original.Elem(), decoded.Elem())
}

// compareInterfaceContent is for a value in an interface, which comes back as JSON's own maps, slices, strings and float64s.
// That is no loss as long as the JSON has all of the value, and its numbers fit.
func (c *comparison) compareInterfaceContent(content, decodedInterface reflect.Value) *Loss {
	encoded, err := marshalValue(content)
	if err != nil || encoded == nil {
		return &Loss{Reason: reasonChanged}
	}
	tree := parse(encoded)
	if decodedInterface.IsNil() && !tree.isNull() {
		return lossUnless(isEmpty(content))
	}
	if tree.hasRoundedNumber() {
		return &Loss{Reason: reasonRounded}
	}

	// Decoding the JSON into the content's own type shows whether the JSON has all of the content.
	typedCopy := reflect.New(content.Type())
	if err := json.Unmarshal(encoded, typedCopy.Interface()); err != nil {
		return nil // the type is made only for writing, and nobody will decode into it
	}
	c.interfaceDepth++
	defer func() { c.interfaceDepth-- }()
	return c.compare(content, typedCopy.Elem())
}

// compareByKind compares two values by their structure, whatever methods their type has.
func (c *comparison) compareByKind(original, decoded reflect.Value) *Loss {
	switch original.Kind() {
	case reflect.Struct:
		return c.compareStructs(original, decoded)
	case reflect.Slice, reflect.Array:
		return c.compareLists(original, decoded)
	case reflect.Map:
		return c.compareMaps(original, decoded)
	case reflect.String:
		return compareStrings(original.String(), decoded.String())
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return lossUnless(original.IsZero() || !decoded.IsZero()) // all that can be asked is that the copy has one too
	default:
		bothNaN := isNaN(original) && isNaN(decoded)
		return lossUnless(original.Equal(decoded) || original.IsZero() || bothNaN)
	}
}

func compareStrings(original, decoded string) *Loss {
	switch {
	case original == decoded || original == "":
		return nil
	case !utf8.ValidString(original):
		return &Loss{Reason: reasonNotUTF8}
	default:
		return &Loss{Reason: reasonChanged}
	}
}

func (c *comparison) compareStructs(original, decoded reflect.Value) *Loss {
	info := infoOf(original.Type())
	opaque := info.opaque && original.CanInterface() // inside an unexported field, no marshaler has been called

	for _, field := range info.fields {
		hiddenFromJSON := !field.IsExported() && !isEmbeddedStruct(field)
		if hiddenFromJSON && opaque {
			continue
		}

		loss := c.compareField(field, original, decoded)
		if loss == nil {
			continue
		}
		if hiddenFromJSON {
			return &Loss{Path: field.Name, Reason: reasonUnexported}
		}
		return loss.under(field.Name)
	}
	return nil
}

// compareField compares one field of two structs.
func (c *comparison) compareField(field reflect.StructField, originalStruct, decodedStruct reflect.Value) *Loss {
	original := originalStruct.Field(field.Index[0])
	decoded := decodedStruct.Field(field.Index[0])

	if c.insideInterface() && isQuotedInteger(field) {
		return nil // the number is a string in the JSON, so no float64 rounds it
	}
	if field.Anonymous && pointsToZero(original) && decoded.IsNil() {
		return nil // none of the embedded struct's fields was in the JSON, so the decoder had no need to make that struct
	}

	// Reflection may not call the marshaler of an unexported embedded struct, but the outer struct has that method by promotion.
	embedsOpaque := isEmbeddedStruct(field) && !field.IsExported() && infoOf(field.Type).opaque
	if embedsOpaque && originalStruct.CanInterface() && sameJSON(originalStruct, decodedStruct) {
		return nil
	}
	return c.compare(original, decoded)
}

// pointsToZero reports whether value is a pointer to a zero value.
func pointsToZero(value reflect.Value) bool {
	return value.Kind() == reflect.Pointer && !value.IsNil() && value.Elem().IsZero()
}

// compareLists compares two slices, or two arrays.
func (c *comparison) compareLists(original, decoded reflect.Value) *Loss {
	if original.Len() == 0 {
		return nil
	}
	if original.Len() != decoded.Len() {
		return &Loss{Reason: reasonChanged}
	}

	if original.Kind() == reflect.Slice {
		sameBytes := original.Type().Elem().Kind() == reflect.Uint8 && bytes.Equal(original.Bytes(), decoded.Bytes())
		if sameBytes || c.revisits(original, decoded) {
			return nil
		}
	}

	for i := range original.Len() {
		if loss := c.compare(original.Index(i), decoded.Index(i)); loss != nil {
			return loss.under(indexStep(i))
		}
	}
	return nil
}

func (c *comparison) compareMaps(original, decoded reflect.Value) *Loss {
	if original.Len() == 0 || c.revisits(original, decoded) {
		return nil
	}
	if !original.CanInterface() { // reflection may not look up the keys of an unexported map
		return lossUnless(original.Len() == decoded.Len())
	}

	for key, element := range original.Seq2() {
		decodedElement, loss := c.findEntry(decoded, key)
		if loss != nil {
			return loss.under(hiddenKeyStep)
		}
		if loss := c.compare(element, decodedElement); loss != nil {
			return loss.under(keyStep(original.Type(), key))
		}
	}

	if decoded.Len() < original.Len() { // two keys have the same text
		return &Loss{Path: hiddenKeyStep, Reason: reasonChanged}
	}
	return nil
}

// findEntry returns the element that a decoded map has for one of the original's keys, or else the loss of that key.
func (c *comparison) findEntry(decoded, key reflect.Value) (reflect.Value, *Loss) {
	element := decoded.MapIndex(key)
	if element.IsValid() {
		return element, nil
	}
	if key.Kind() == reflect.String && !utf8.ValidString(key.String()) {
		return reflect.Value{}, &Loss{Reason: reasonNotUTF8}
	}

	// A key may survive without being == to its copy, as a time with a monotonic reading does.
	for decodedKey, element := range decoded.Seq2() {
		if !key.IsZero() && c.compare(key, decodedKey) == nil {
			return element, nil
		}
	}
	return reflect.Value{}, &Loss{Reason: reasonChanged}
}
