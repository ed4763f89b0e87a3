package roundtrip

import (
	"bytes"
	"reflect"
	"strings"
	"sync"
)

// A merger makes a three-way merge of JSON. Its methods take three versions of the value at one path:
//
//   - stored is what the database has, with any fields that this process does not know;
//   - known is the part of stored that this process decoded;
//   - updated is what this process has made of known.
//
// The result is updated, with whatever only stored has. The methods build it by changing updated.
type merger struct {
	// kept are the unknown members that have been carried over.
	kept []*node
	// loss is the first loss, if there has been one.
	loss *Loss
	// fieldNames returns the names that a path may show. JSON alone does not tell a field from a key that is the user's data.
	fieldNames func() map[string]bool
}

// newMerger returns a merger for the JSON of updatedValue.
func newMerger(updatedValue reflect.Value) *merger {
	return &merger{
		fieldNames: sync.OnceValue(func() map[string]bool { return fieldNamesIn(updatedValue) }),
	}
}

func (m *merger) recordLoss(path, reason string) {
	if m.loss == nil {
		m.loss = &Loss{Path: path, Reason: reason}
	}
}

// merge merges values of any kind. known is nil if the encoder left the value out, as it does under omitempty.
func (m *merger) merge(stored, known, updated *node, path string) *node {
	if known != nil && sameText(stored, known) {
		return updated // nothing here is unknown
	}

	knownMayBeObject := known == nil || known.isObject()
	if stored.isObject() && knownMayBeObject && updated.isObject() {
		return m.mergeObjects(stored, known, updated, path)
	}
	if known == nil {
		return updated
	}

	allArrays := stored.isArray() && known.isArray() && updated.isArray()
	if allArrays && len(stored.children) == len(known.children) {
		return m.mergeArrays(stored, known, updated, path)
	}

	roundedByDecoding := stored.isNumber() && known.isNumber() && !sameNumber(stored.text, known.text)
	if roundedByDecoding {
		m.recordLoss(path, reasonStoredRounded)
		if sameText(known, updated) { // this process has not changed the number, so the exact one can stay
			return &node{quotedName: updated.quotedName, text: stored.text}
		}
	}
	return updated
}

func (m *merger) mergeObjects(stored, known, updated *node, path string) *node {
	storedMembers := stored.membersByName()
	knownMembers := known.membersByName()
	for i, member := range updated.children {
		name := member.name()
		if storedMember, ok := storedMembers[name]; ok {
			updated.children[i] = m.merge(storedMember, knownMembers[name], member, m.memberPath(path, name))
		}
	}

	// Package json matches names whatever their case, so a stored name in another case is not unknown.
	knownNames := map[string]bool{}
	for name := range knownMembers {
		knownNames[strings.ToLower(name)] = true
	}
	for _, member := range updated.children {
		knownNames[strings.ToLower(member.name())] = true
	}

	for _, member := range stored.children {
		if !knownNames[strings.ToLower(member.name())] {
			updated.children = append(updated.children, member)
			m.kept = append(m.kept, member)
		}
	}
	return updated
}

// memberPath returns the path to a member of the object at path.
func (m *merger) memberPath(path, name string) string {
	if m.fieldNames()[name] {
		return joinPath(path, name)
	}
	return joinPath(path, hiddenKeyStep)
}

// mergeArrays merges three arrays, of which stored and known have the same length.
func (m *merger) mergeArrays(stored, known, updated *node, path string) *node {
	origins, doubtful := matchElements(known.children, updated.children)
	for i, origin := range origins {
		if origin != noOrigin {
			elementPath := joinPath(path, indexStep(i))
			updated.children[i] = m.merge(stored.children[origin], known.children[origin], updated.children[i], elementPath)
		}
	}

	for _, i := range doubtful {
		hadUnknownFields := !sameText(stored.children[i], known.children[i])
		if hadUnknownFields {
			m.recordLoss(joinPath(path, indexStep(i)), reasonUnrecognized)
		}
	}
	return updated
}

// sameText reports whether two values were parsed from the same bytes.
func sameText(a, b *node) bool { return bytes.Equal(a.text, b.text) }
