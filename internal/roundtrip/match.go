package roundtrip

import (
	"bytes"
	"slices"
	"strings"
)

// noOrigin is the origin of an element that is new.
const noOrigin = -1

// A matching pairs the elements of a list that has been changed with those that it had before. JSON gives an element no identity,
// so it goes by the evidence, strongest first: the whole content, then values that no other element has, and then the position.
type matching struct {
	before, after []*node
	// origins has, for each element of after, its index in before.
	origins []int
	claimed []bool
}

// match returns the origin of each element of after. doubtful are the elements of before that may have been changed rather than removed.
func match(before, after []*node) (origins, doubtful []int) {
	m := matching{before: before, after: after, origins: slices.Repeat([]int{noOrigin}, len(after)), claimed: make([]bool, len(before))}
	m.byContent()
	m.byDistinctValues()
	m.byPosition()

	hasNew := slices.Contains(m.origins, noOrigin)
	remaining := map[string]bool{}
	for _, element := range after {
		remaining[string(element.text)] = true
	}
	for i, claimed := range m.claimed {
		// If an element's twin remains, it may have been the twin that was removed.
		if !claimed && (hasNew || remaining[string(before[i].text)]) {
			doubtful = append(doubtful, i)
		}
	}
	return m.origins, doubtful
}

func (m *matching) pair(i, origin int) {
	m.origins[i] = origin
	m.claimed[origin] = true
}

// byContent pairs the elements that have not changed. Those that are alike keep their places if they can, and otherwise their order.
func (m *matching) byContent() {
	if len(m.after) >= len(m.before) {
		for i, old := range m.before {
			if bytes.Equal(old.text, m.after[i].text) {
				m.pair(i, i)
			}
		}
	}
	free := map[string][]int{}
	for i, old := range m.before {
		if !m.claimed[i] {
			free[string(old.text)] = append(free[string(old.text)], i)
		}
	}
	for i, element := range m.after {
		if candidates := free[string(element.text)]; m.origins[i] == noOrigin && len(candidates) > 0 {
			m.pair(i, candidates[0])
			free[string(element.text)] = candidates[1:]
		}
	}
}

// A trait is a member's name and value.
type trait struct{ name, value string }

// traitsOf returns what may identify an element. Booleans and zero values are too common for that.
func traitsOf(element *node) (traits []trait) {
	for _, member := range element.children {
		if !member.isBlank() && string(member.text) != "true" {
			traits = append(traits, trait{string(member.name), string(member.text)})
		}
	}
	return traits
}

// holders returns the indexes of the elements that have each trait.
func holders(elements []*node) map[trait][]int {
	found := map[trait][]int{}
	for i, element := range elements {
		for _, t := range traitsOf(element) {
			found[t] = append(found[t], i)
		}
	}
	return found
}

// byDistinctValues pairs two elements that are alone in sharing a value, such as an id.
// Where the values disagree the first one decides, since an id usually comes first.
func (m *matching) byDistinctValues() {
	before, after := holders(m.before), holders(m.after)
	traits := make([][]trait, len(m.after))
	most := 0
	for i, element := range m.after {
		traits[i] = traitsOf(element)
		most = max(most, len(traits[i]))
	}
	for rank := range most {
		for i := range m.after {
			if m.origins[i] != noOrigin || rank >= len(traits[i]) {
				continue
			}
			t := traits[i][rank]
			if len(before[t]) != 1 || len(after[t]) != 1 {
				continue
			}
			origin := before[t][0]
			if !m.claimed[origin] && (t.identifies(rank) || mostlyAlike(traitsOf(m.before[origin]), traits[i])) {
				m.pair(i, origin)
			}
		}
	}
}

// identifies reports whether a trait is enough by itself to recognise an element, as an id is and a quantity is not.
// rank is its place among the element's traits.
func (t trait) identifies(rank int) bool {
	name := strings.Trim(t.name, `"`)
	namedAsID := strings.EqualFold(name, "id") || strings.HasSuffix(name, "ID") || strings.HasSuffix(name, "Id") || strings.HasSuffix(name, "_id")
	return namedAsID || rank == 0 && strings.HasPrefix(t.value, `"`)
}

// mostlyAlike reports whether more than half of an element's old traits are among its new ones.
func mostlyAlike(old, now []trait) bool {
	shared := 0
	for _, t := range old {
		if slices.Contains(now, t) {
			shared++
		}
	}
	return 2*shared > len(old)
}

// byPosition pairs the elements that were changed where they stand. It needs a list in which nothing has moved, and some likeness.
func (m *matching) byPosition() {
	if len(m.after) < len(m.before) {
		return
	}
	for i, origin := range m.origins {
		if origin != noOrigin && origin != i {
			return
		}
	}
	for i, old := range m.before {
		if !m.claimed[i] && m.origins[i] == noOrigin && resemble(old, m.after[i]) {
			m.pair(i, i)
		}
	}
}

// resemble reports whether b may be a with some changes: it has one of a's traits, or a has none. Lists and numbers have only their positions.
func resemble(a, b *node) bool {
	if !a.isObject() || !b.isObject() {
		return true
	}
	old, now := traitsOf(a), traitsOf(b)
	return len(old) == 0 || slices.ContainsFunc(old, func(t trait) bool { return slices.Contains(now, t) })
}
