package roundtrip

import (
	"slices"
	"strings"
)

// noOrigin is the origin of an element that is new.
const noOrigin = -1

// matchElements pairs the elements of a list that has been changed with those that the list had before.
//
// origins has, for each element of after, its index in before. doubtful has the indexes of the
// elements of before that have no pair, but may have been changed or kept rather than removed.
//
// JSON gives an element no identity, so the pairing goes by the evidence, strongest first:
// the element's whole content, then a value that no other element has, and then the element's position.
func matchElements(before, after []*node) (origins, doubtful []int) {
	m := matching{
		before:  before,
		after:   after,
		origins: slices.Repeat([]int{noOrigin}, len(after)),
		paired:  make([]bool, len(before)),
	}
	m.pairByContent()
	m.pairByUniqueTrait()
	m.pairByPosition()
	return m.origins, m.doubtful()
}

// A matching is the state of matchElements.
type matching struct {
	before []*node
	after  []*node
	// origins has, for each element of after, its index in before, or noOrigin.
	origins []int
	// paired says, for each element of before, whether it is the origin of an element of after.
	paired []bool
}

func (m *matching) pair(afterIndex, beforeIndex int) {
	m.origins[afterIndex] = beforeIndex
	m.paired[beforeIndex] = true
}

// doubtful returns the elements of before that have no pair, and yet may not have been removed.
func (m *matching) doubtful() []int {
	// An element that seems new may be an old one that has been changed beyond recognition.
	hasNewElement := slices.Contains(m.origins, noOrigin)
	// If an equal element remains, it may have been that one which was removed.
	remaining := map[string]bool{}
	for _, element := range m.after {
		remaining[string(element.text)] = true
	}

	var doubtful []int
	for i, element := range m.before {
		if !m.paired[i] && (hasNewElement || remaining[string(element.text)]) {
			doubtful = append(doubtful, i)
		}
	}
	return doubtful
}

// pairByContent pairs the elements that have not changed.
// Elements that are equal to each other keep their places if the list has not shrunk, and otherwise keep their order.
func (m *matching) pairByContent() {
	if len(m.after) >= len(m.before) {
		for i, element := range m.before {
			if sameText(element, m.after[i]) {
				m.pair(i, i)
			}
		}
	}

	unpairedByText := map[string][]int{}
	for i, element := range m.before {
		if !m.paired[i] {
			text := string(element.text)
			unpairedByText[text] = append(unpairedByText[text], i)
		}
	}
	for i, element := range m.after {
		candidates := unpairedByText[string(element.text)]
		if m.origins[i] == noOrigin && len(candidates) > 0 {
			m.pair(i, candidates[0])
			unpairedByText[string(element.text)] = candidates[1:]
		}
	}
}

// A trait is something by which an element may be recognized: the name and the value of one of its members, both as JSON.
type trait struct{ name, value string }

// traitsOf returns an element's traits, in order. Booleans and zero values are too common to count.
func traitsOf(element *node) []trait {
	var traits []trait
	for _, member := range element.children {
		if !member.looksZero() && string(member.text) != "true" {
			traits = append(traits, trait{name: string(member.quotedName), value: string(member.text)})
		}
	}
	return traits
}

// indexByTrait returns the indexes of the elements that have each trait.
func indexByTrait(elements []*node) map[trait][]int {
	indexes := map[trait][]int{}
	for i, element := range elements {
		for _, t := range traitsOf(element) {
			indexes[t] = append(indexes[t], i)
		}
	}
	return indexes
}

// pairByUniqueTrait pairs two elements that are alone in having a trait, such as an id.
//
// Where traits disagree the earliest decides, since an id usually comes first.
// So every element's first trait is tried before any element's second, and so on.
func (m *matching) pairByUniqueTrait() {
	inBefore := indexByTrait(m.before)
	inAfter := indexByTrait(m.after)

	afterTraits := make([][]trait, len(m.after))
	maxTraits := 0
	for i, element := range m.after {
		afterTraits[i] = traitsOf(element)
		maxTraits = max(maxTraits, len(afterTraits[i]))
	}

	for rank := range maxTraits {
		for i, traits := range afterTraits {
			if m.origins[i] != noOrigin || rank >= len(traits) {
				continue
			}
			shared := traits[rank]
			isUnique := len(inBefore[shared]) == 1 && len(inAfter[shared]) == 1
			if !isUnique {
				continue
			}
			origin := inBefore[shared][0]
			if m.paired[origin] {
				continue
			}

			if shared.isIdentifier(rank) || keepsMostTraits(traitsOf(m.before[origin]), traits) {
				m.pair(i, origin)
			}
		}
	}
}

// isIdentifier reports whether a trait is enough by itself to recognize an element, as an id is and a quantity is not.
// rank is the trait's place among its element's traits.
func (t trait) isIdentifier(rank int) bool {
	name := strings.Trim(t.name, `"`)
	hasIDSuffix := strings.HasSuffix(name, "ID") || strings.HasSuffix(name, "Id") || strings.HasSuffix(name, "_id")
	isLeadingString := rank == 0 && strings.HasPrefix(t.value, `"`)
	return strings.EqualFold(name, "id") || hasIDSuffix || isLeadingString
}

// keepsMostTraits reports whether more than half of an element's old traits are among its new ones.
func keepsMostTraits(oldTraits, newTraits []trait) bool {
	return 2*countKeptTraits(oldTraits, newTraits) > len(oldTraits)
}

// countKeptTraits returns how many of an element's old traits are among its new ones.
func countKeptTraits(oldTraits, newTraits []trait) int {
	kept := 0
	for _, t := range oldTraits {
		if slices.Contains(newTraits, t) {
			kept++
		}
	}
	return kept
}

// pairByPosition pairs the elements that were changed where they stand, if they still bear some likeness.
// It does nothing if the list has shrunk, or if any element has moved.
func (m *matching) pairByPosition() {
	if len(m.after) < len(m.before) {
		return
	}
	for i, origin := range m.origins {
		if origin != noOrigin && origin != i {
			return
		}
	}

	for i, element := range m.before {
		if !m.paired[i] && m.origins[i] == noOrigin && mayHaveBecome(element, m.after[i]) {
			m.pair(i, i)
		}
	}
}

// mayHaveBecome reports whether after may be before with some changes: it has one of before's traits, or before has none.
// Values other than objects have only their positions to go by.
func mayHaveBecome(before, after *node) bool {
	if !before.isObject() || !after.isObject() {
		return true
	}
	oldTraits := traitsOf(before)
	return len(oldTraits) == 0 || countKeptTraits(oldTraits, traitsOf(after)) > 0
}
