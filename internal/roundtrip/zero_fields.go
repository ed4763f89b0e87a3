package roundtrip

import (
	"bytes"
	"reflect"
)

// zeroFields are the members of a JSON tree that stand for struct fields with nothing in them. A map's entries never count.
type zeroFields struct {
	// numberOfField numbers the fields that are zero somewhere in the tree, from 0, in the order in which they were found.
	numberOfField map[fieldID]int
	// numberOfMember gives each such member its field's number. In a list of structs, many members have the same number.
	numberOfMember map[*node]int
}

// A fieldID identifies one field of one struct type.
type fieldID struct {
	structType reflect.Type
	jsonName   string
}

// findZeroFields finds the zero fields in tree, which is the JSON of value.
func findZeroFields[T any](tree *node, value *T) zeroFields {
	zeros := zeroFields{numberOfField: map[fieldID]int{}, numberOfMember: map[*node]int{}}
	zeros.search(tree, reflect.ValueOf(value).Elem())
	return zeros
}

func (z zeroFields) contains(member *node) bool {
	_, ok := z.numberOfMember[member]
	return ok
}

func (z zeroFields) add(member *node, field fieldID) {
	number, ok := z.numberOfField[field]
	if !ok {
		number = len(z.numberOfField)
		z.numberOfField[field] = number
	}
	z.numberOfMember[member] = number
}

// search walks a value together with its JSON. It follows the JSON, so it meets no cycle.
func (z zeroFields) search(tree *node, value reflect.Value) {
	if len(tree.children) == 0 {
		return
	}
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}

	isList := value.Kind() == reflect.Slice || value.Kind() == reflect.Array
	switch {
	case value.Kind() == reflect.Struct && tree.isObject():
		z.searchStruct(tree, value)
	case value.Kind() == reflect.Map && tree.isObject():
		z.searchMap(tree, value)
	case isList && value.Len() == len(tree.children):
		for i, element := range tree.children {
			z.search(element, value.Index(i))
		}
	}
}

func (z zeroFields) searchMap(object *node, value reflect.Value) {
	members := object.membersByName()
	for key, element := range value.Seq2() {
		if member, ok := members[mapKeyText(key)]; ok {
			z.search(member, element)
		}
	}
}

// mapKeyText returns a map's key as package json writes it.
func mapKeyText(key reflect.Value) string {
	if key.Kind() == reflect.String {
		return key.String()
	}

	encoded, err := marshalValue(key)
	if err != nil {
		return ""
	}
	return string(bytes.Trim(encoded, `"`))
}

func (z zeroFields) searchStruct(object *node, value reflect.Value) {
	info := infoOf(value.Type())
	for _, member := range object.children {
		index, ok := info.indexByJSONName[member.name()]
		if !ok {
			continue
		}
		field, err := value.FieldByIndexErr(index)
		if err != nil { // the field is behind an embedded pointer that is nil
			continue
		}

		z.search(member, field) // isZero depends on what this finds inside the field

		// A type's own marshaler may write something else under a field's name, so then the JSON must look zero too.
		jsonAgrees := !info.hasMarshaler || member.looksZero()
		if z.isZero(member, field) && jsonAgrees {
			z.add(member, fieldID{structType: value.Type(), jsonName: member.name()})
		}
	}
}

// isZero reports whether a field is empty, or is a struct of which only zero fields are stored.
func (z zeroFields) isZero(member *node, field reflect.Value) bool {
	if isEmpty(field) {
		return true
	}
	if field.Kind() != reflect.Struct || !member.isObject() {
		return false
	}

	for _, child := range member.children {
		if !z.contains(child) {
			return false
		}
	}
	return true
}
