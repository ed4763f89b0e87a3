package roundtrip

import (
	"bytes"
	"crypto/sha256"
	"iter"
	"reflect"
	"slices"
)

// Fingerprint returns a hash of value, whose JSON is encoded. The hash stays the same when fields are reordered,
// and when fields that are zero are added or removed. The way in which it is made is part of the stored format.
func Fingerprint[T any](value *T, encoded []byte) [sha256.Size]byte {
	tree := parse(encoded)
	zeros := findZeros(tree, value)
	tree.sortMembers()
	return sha256.Sum256(tree.write(nil, func(n *node) bool {
		_, zero := zeros.fieldOf[n]
		return zero
	}))
}

func (n *node) sortMembers() {
	if n.isObject() {
		slices.SortStableFunc(n.children, func(a, b *node) int { return bytes.Compare(a.name, b.name) })
	}
	for _, child := range n.children {
		child.sortMembers()
	}
}

// Earlier yields the JSON that value may have had before its type gained some of the fields that are now zero. It is for
// recognising a value of which only a hash of the JSON was kept. The likeliest come first, and their number is bounded.
func Earlier[T any](value *T, encoded []byte) iter.Seq[[]byte] {
	const mostGuesses, mostBytes = 2048, 32 << 20
	return func(yield func([]byte) bool) {
		tree := parse(encoded)
		zeros := findZeros(tree, value)
		left := min(mostGuesses, mostBytes/len(encoded))
		for added := range subsets(len(zeros.fields)) {
			guess := tree.write(nil, func(n *node) bool {
				field, zero := zeros.fieldOf[n]
				return zero && slices.Contains(added, field)
			})
			left--
			if !yield(guess) || left <= 0 {
				return
			}
		}
	}
}

// subsets yields the sets of numbers below n that are not empty: first the runs of neighbours, from the end, and then the rest by size.
func subsets(n int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		for last := n - 1; last >= 0; last-- {
			var run []int
			for first := last; first >= 0; first-- {
				run = append(run, first)
				if !yield(run) {
					return
				}
			}
		}
		var grow func(chosen []int, below, size int) bool
		grow = func(chosen []int, below, size int) bool {
			if len(chosen) == size {
				isRun := chosen[0]-chosen[size-1] == size-1
				return isRun || yield(chosen)
			}
			for next := below - 1; next >= 0; next-- {
				if !grow(append(chosen, next), next, size) {
					return false
				}
			}
			return true
		}
		for size := 2; size < n; size++ {
			if !grow(nil, n, size) {
				return
			}
		}
	}
}

// zeroFields are the members of a tree that stand for struct fields with nothing in them.
type zeroFields struct {
	// fields numbers each such field of each type, and fieldOf gives each member its field's number.
	fields  map[fieldID]int
	fieldOf map[*node]int
}

type fieldID struct {
	owner reflect.Type
	name  string
}

func findZeros[T any](tree *node, value *T) zeroFields {
	z := zeroFields{fields: map[fieldID]int{}, fieldOf: map[*node]int{}}
	z.search(tree, reflect.ValueOf(value).Elem())
	return z
}

// search walks a value together with its JSON. It follows the JSON, so it meets no cycle.
func (z zeroFields) search(n *node, v reflect.Value) {
	if len(n.children) == 0 {
		return
	}
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	switch {
	case v.Kind() == reflect.Struct && n.isObject():
		z.searchFields(n, v)
	case v.Kind() == reflect.Map && n.isObject():
		z.searchEntries(n, v)
	case (v.Kind() == reflect.Slice || v.Kind() == reflect.Array) && v.Len() == len(n.children):
		for i, child := range n.children {
			z.search(child, v.Index(i))
		}
	}
}

func (z zeroFields) searchEntries(n *node, v reflect.Value) {
	members := n.members()
	for key, element := range v.Seq2() {
		if member, ok := members[keyText(key)]; ok {
			z.search(member, element)
		}
	}
}

// keyText returns a map's key as package json writes it.
func keyText(key reflect.Value) string {
	if key.Kind() == reflect.String {
		return key.String()
	}
	encoded, err := marshal(key)
	if err != nil {
		return ""
	}
	return string(bytes.Trim(encoded, `"`))
}

func (z zeroFields) searchFields(n *node, v reflect.Value) {
	s := shapeOf(v.Type())
	for _, member := range n.children {
		index, ok := s.byName[member.key()]
		if !ok {
			continue
		}
		field, err := v.FieldByIndexErr(index)
		if err != nil {
			continue
		}
		z.search(member, field)
		// A type's own marshaler may write something else under a field's name.
		if z.isZero(member, field) && (!s.marshals || member.isBlank()) {
			id := fieldID{v.Type(), member.key()}
			if _, numbered := z.fields[id]; !numbered {
				z.fields[id] = len(z.fields)
			}
			z.fieldOf[member] = z.fields[id]
		}
	}
}

// isZero reports whether a field is empty, or is a struct of which only empty fields are stored.
func (z zeroFields) isZero(member *node, field reflect.Value) bool {
	if isEmpty(field) {
		return true
	}
	return field.Kind() == reflect.Struct && member.isObject() && !slices.ContainsFunc(member.children, func(child *node) bool {
		_, zero := z.fieldOf[child]
		return !zero
	})
}
