package roundtrip

import (
	"bytes"
	"cmp"
	"encoding/json"
	"reflect"
	"strings"
	"sync"
)

// A Document is stored JSON that has been decoded in order to be changed. Its writer may have had fields that T lacks.
type Document[T any] struct {
	stored []byte
	// known is the decoded value, encoded again before anybody could change it. What stored has beyond it is unknown to T.
	known []byte
}

// Decode returns the value in stored, and a document by which to store it again.
func Decode[T any](stored []byte) (*T, Document[T], error) {
	value, err := Unmarshal[T](stored)
	if err != nil {
		return nil, Document[T]{}, err
	}
	known, err := json.Marshal(value)
	if err != nil { // nothing can then be told apart
		known = stored
	}
	return value, Document[T]{stored: stored, known: known}, nil
}

// Update is [Encode] for a value that replaces the document's. It keeps the stored fields that T does not know, at any depth,
// as long as the struct, map entry or slice element that had them is still there. It never brings back what T does know.
func (d Document[T]) Update(value *T, limit int) ([]byte, *Loss, error) {
	encoded, loss, err := Encode(value, limit)
	if err != nil || bytes.Equal(d.stored, d.known) {
		return encoded, loss, err
	}
	var stored bytes.Buffer
	if err := json.Compact(&stored, d.stored); err != nil {
		return nil, nil, err
	}
	m := merger{fieldNames: sync.OnceValue(func() map[string]bool {
		names := map[string]bool{}
		collectFieldNames(reflect.ValueOf(value), names, map[visit]bool{})
		return names
	})}
	merged := m.merge(parse(stored.Bytes()), parse(d.known), parse(encoded), "")
	result := writeHarmless[T](merged, m.kept, encoded)
	if err := checkSize(result, limit); err != nil {
		return nil, nil, err
	}
	return result, cmp.Or(loss, m.loss), nil
}

// writeHarmless returns merged as JSON that decodes just as plain does. A kept member could spoil that if T
// reads it without writing it, as an unmarshaler does that accepts a field's former name. Such members are left out.
func writeHarmless[T any](merged *node, kept []*node, plain []byte) []byte {
	want, _ := Unmarshal[T](plain) // Encode has decoded it
	omitted := map[*node]bool{}
	attempt := func() ([]byte, bool) {
		encoded := merged.write(nil, func(n *node) bool { return omitted[n] })
		got, err := Unmarshal[T](encoded)
		return encoded, err == nil && alike(want, got)
	}
	if encoded, ok := attempt(); ok {
		return encoded
	}

	// The members of one name are tried together, so that a long list takes no more attempts than a short one.
	byName := map[string][]*node{}
	var names []string
	for _, member := range kept {
		name := member.key()
		if byName[name] == nil {
			names = append(names, name)
		}
		byName[name] = append(byName[name], member)
		omitted[member] = true
	}
	omit := func(name string, omit bool) {
		for _, member := range byName[name] {
			omitted[member] = omit
		}
	}
	best := plain
	for _, name := range names {
		omit(name, false)
		if encoded, ok := attempt(); ok {
			best = encoded
		} else {
			omit(name, true)
		}
	}
	return best
}

func alike[T any](a, b *T) bool {
	return reflect.DeepEqual(a, b) || difference(a, b) == nil && difference(b, a) == nil
}

// A merger applies the change from known to updated to the stored JSON.
type merger struct {
	// kept are the unknown members that it has carried over.
	kept []*node
	loss *Loss
	// fieldNames returns the names that a path may show. JSON alone does not tell a field from a key that is the user's data.
	fieldNames func() map[string]bool
}

func (m *merger) lose(path, reason string) {
	if m.loss == nil {
		m.loss = &Loss{Path: path, Reason: reason}
	}
}

// merge returns updated with what only stored has. known is nil if the encoder left the value out.
// path leads to the value.
func (m *merger) merge(stored, known, updated *node, path string) *node {
	switch {
	case known != nil && bytes.Equal(stored.text, known.text):
		return updated
	case stored.isObject() && updated.isObject() && (known == nil || known.isObject()):
		return m.mergeMembers(stored, known, updated, path)
	case known == nil:
		return updated
	case stored.isArray() && updated.isArray() && known.isArray() && len(stored.children) == len(known.children):
		return m.mergeElements(stored, known, updated, path)
	case stored.isNumber() && known.isNumber() && !sameNumber(stored.text, known.text):
		m.lose(path, "has a stored number that its type rounds: use a typed field, or a string")
		if bytes.Equal(known.text, updated.text) {
			return &node{name: updated.name, text: stored.text}
		}
	}
	return updated
}

// memberPath returns the path to a member of the object at path.
func (m *merger) memberPath(path string, member *node) string {
	if m.fieldNames()[member.key()] {
		return joinPath(path, member.key())
	}
	return joinPath(path, anyKey)
}

func (m *merger) mergeMembers(stored, known, updated *node, path string) *node {
	storedMembers, knownMembers := stored.members(), known.members()
	for i, member := range updated.children {
		if old, ok := storedMembers[member.key()]; ok {
			updated.children[i] = m.merge(old, knownMembers[member.key()], member, m.memberPath(path, member))
		}
	}

	// Package json matches names whatever their case, so a stored name in another case is not unknown.
	taken := map[string]bool{}
	for key := range knownMembers {
		taken[strings.ToLower(key)] = true
	}
	for _, member := range updated.children {
		taken[strings.ToLower(member.key())] = true
	}
	for _, member := range stored.children {
		if !taken[strings.ToLower(member.key())] {
			updated.children = append(updated.children, member)
			m.kept = append(m.kept, member)
		}
	}
	return updated
}

func (m *merger) mergeElements(stored, known, updated *node, path string) *node {
	origins, doubtful := match(known.children, updated.children)
	for i, origin := range origins {
		if origin != noOrigin {
			updated.children[i] = m.merge(stored.children[origin], known.children[origin], updated.children[i], joinPath(path, indexStep(i)))
		}
	}
	for _, i := range doubtful {
		if !bytes.Equal(stored.children[i].text, known.children[i].text) {
			m.lose(joinPath(path, indexStep(i)), "had fields that this process does not know, and cannot be recognised after the step, so they were not kept")
		}
	}
	return updated
}
