package roundtrip

import (
	"bytes"
	"cmp"
	"encoding/json"
	"reflect"
)

// A Document is stored JSON that has been decoded in order to be changed. Its writer may have had fields that T lacks.
type Document[T any] struct {
	stored []byte
	// known is the decoded value, encoded again before anybody could change it. Whatever stored has beyond known is unknown to T.
	known []byte
}

// Decode returns the value in stored, and a document by which to store that value again.
func Decode[T any](stored []byte) (*T, Document[T], error) {
	value, err := Unmarshal[T](stored)
	if err != nil {
		return nil, Document[T]{}, err
	}

	known, err := json.Marshal(value)
	if err != nil {
		known = stored // the unknown fields cannot be told from the others, so none will be kept
	}
	return value, Document[T]{stored: stored, known: known}, nil
}

// Update is [Encode] for a value that replaces the document's. It keeps the stored fields that T does not know, at any depth,
// as long as the struct, map entry or slice element that had them is still there. It never brings back what T does know.
func (d Document[T]) Update(value *T, limit int) ([]byte, *Loss, error) {
	updated, loss, err := Encode(value, limit)
	if err != nil || bytes.Equal(d.stored, d.known) {
		return updated, loss, err
	}

	var stored bytes.Buffer
	if err := json.Compact(&stored, d.stored); err != nil {
		return nil, nil, err
	}
	merger := newMerger(reflect.ValueOf(value))
	merged := merger.merge(parse(stored.Bytes()), parse(d.known), parse(updated), "")

	result := encodeMerged[T](merged, merger.kept, updated)
	if err := checkSize(result, limit); err != nil {
		return nil, nil, err
	}
	return result, cmp.Or(loss, merger.loss), nil
}

// Unchanged reports whether a value that was decoded from stored still has the same data.
func Unchanged[T any](stored []byte, value *T) bool {
	encoded, err := json.Marshal(value)
	if err != nil {
		return false
	}
	if bytes.Equal(encoded, stored) {
		return true
	}
	// The JSON may have fields that T lacks, or come from a marshaler whose output varies.
	original, err := Unmarshal[T](stored)
	return err == nil && equivalent(original, value)
}

// encodeMerged returns merged as JSON that decodes to the same T as updated does. kept are the unknown members in merged.
//
// A kept member could change the decoded value if T reads that member without writing it, as an unmarshaler
// does that accepts a field's former name. Such members are left out.
func encodeMerged[T any](merged *node, kept []*node, updated []byte) []byte {
	want, _ := Unmarshal[T](updated) // Encode has decoded this already
	omitted := map[*node]bool{}
	tryEncoding := func() (encoded []byte, harmless bool) {
		encoded = merged.appendJSON(nil, func(member *node) bool { return omitted[member] })
		got, err := Unmarshal[T](encoded)
		return encoded, err == nil && equivalent(want, got)
	}
	if encoded, ok := tryEncoding(); ok {
		return encoded
	}

	// Some member does harm. Leave all of them out, and then put back each group that turns out to be harmless.
	for _, member := range kept {
		omitted[member] = true
	}
	best := updated
	for _, group := range groupByName(kept) {
		for _, member := range group {
			delete(omitted, member)
		}
		if encoded, ok := tryEncoding(); ok {
			best = encoded
			continue
		}
		for _, member := range group {
			omitted[member] = true
		}
	}
	return best
}

// groupByName groups members by their name, in the order in which the names first occur.
// The members of a group are tried together, so that a long list takes no more attempts than a short one.
func groupByName(members []*node) [][]*node {
	var groups [][]*node
	indexByName := map[string]int{}
	for _, member := range members {
		index, ok := indexByName[member.name()]
		if !ok {
			index = len(groups)
			indexByName[member.name()] = index
			groups = append(groups, nil)
		}
		groups[index] = append(groups[index], member)
	}
	return groups
}

// equivalent reports whether neither value has anything that the other lacks.
func equivalent[T any](a, b *T) bool {
	return reflect.DeepEqual(a, b) || (firstLoss(a, b) == nil && firstLoss(b, a) == nil)
}
