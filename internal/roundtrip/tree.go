package roundtrip

import (
	"bytes"
	"encoding/json"
	"slices"
)

// A node is a JSON value. Unlike what package json decodes, it keeps the order of an object's members and the exact
// text of numbers.
type node struct {
	// quotedName is set if the node is a member of an object. It is a JSON string, with its quotes and escapes.
	quotedName []byte
	// text is the value as it was parsed. An object's or an array's children may have been changed
	// since then, so of its text only the brackets are sure to be up to date.
	text []byte
	// children are an object's members, or an array's elements.
	children []*node
}

// parse parses JSON that is valid and compact, as that of json.Marshal is. It checks nothing.
func parse(encoded []byte) *node {
	root, _ := parseValue(encoded)
	return root
}

// parseValue parses the value with which input starts, and returns what follows that value.
func parseValue(input []byte) (value *node, rest []byte) {
	value = &node{}
	switch input[0] {
	case '"':
		_, rest = cutString(input)
	case '{', '[':
		value.children, rest = parseChildren(input)
	default: // a number, true, false or null
		end := bytes.IndexAny(input, ",]}")
		if end >= 0 {
			rest = input[end:]
		}
	}

	value.text = input[:len(input)-len(rest)]
	return value, rest
}

// parseChildren parses the object or the array with which input starts, and returns what follows its closing bracket.
func parseChildren(input []byte) (children []*node, rest []byte) {
	isObject := input[0] == '{'
	rest = input[1:]
	for rest[0] != '}' && rest[0] != ']' {
		var quotedName []byte
		if isObject {
			quotedName, rest = cutString(rest)
			rest = rest[len(":"):]
		}

		var child *node
		child, rest = parseValue(rest)
		child.quotedName = quotedName
		children = append(children, child)

		rest = bytes.TrimPrefix(rest, []byte(","))
	}
	return children, rest[1:]
}

// cutString splits input after the JSON string with which it starts.
func cutString(input []byte) (quoted, rest []byte) {
	end := 1
	for input[end] != '"' {
		if input[end] == '\\' {
			end++ // the escaped character may be a quote
		}
		end++
	}
	return input[:end+1], input[end+1:]
}

func (n *node) isObject() bool { return n.text[0] == '{' }
func (n *node) isArray() bool  { return n.text[0] == '[' }
func (n *node) isNull() bool   { return n.text[0] == 'n' }

func (n *node) isNumber() bool {
	first := n.text[0]
	return first == '-' || ('0' <= first && first <= '9')
}

// looksZero reports whether n is the usual JSON for a zero value.
func (n *node) looksZero() bool {
	return slices.Contains([]string{"null", "false", "0", `""`, "[]", "{}"}, string(n.text))
}

// name returns a member's name, with no quotes or escapes.
func (n *node) name() string {
	if bytes.IndexByte(n.quotedName, '\\') < 0 {
		return string(n.quotedName[1 : len(n.quotedName)-1])
	}

	var name string
	_ = json.Unmarshal(n.quotedName, &name) // it is a valid string
	return name
}

// membersByName returns an object's members. A nil node has none.
func (n *node) membersByName() map[string]*node {
	if n == nil {
		return nil
	}

	members := make(map[string]*node, len(n.children))
	for _, member := range n.children {
		members[member.name()] = member
	}
	return members
}

// sortMembers sorts the members of every object in the tree by name.
func (n *node) sortMembers() {
	if n.isObject() {
		slices.SortStableFunc(n.children, func(a, b *node) int { return bytes.Compare(a.quotedName, b.quotedName) })
	}
	for _, child := range n.children {
		child.sortMembers()
	}
}

// appendJSON appends n's JSON to out. It leaves out the members, at any depth, for which omit reports true.
func (n *node) appendJSON(out []byte, omit func(*node) bool) []byte {
	if !n.isObject() && !n.isArray() {
		return append(out, n.text...)
	}
	opening := n.text[0]
	closing := n.text[len(n.text)-1]

	out = append(out, opening)
	needsComma := false
	for _, child := range n.children {
		if omit(child) {
			continue
		}
		if needsComma {
			out = append(out, ',')
		}
		if n.isObject() {
			out = append(out, child.quotedName...)
			out = append(out, ':')
		}
		out = child.appendJSON(out, omit)
		needsComma = true
	}
	return append(out, closing)
}
