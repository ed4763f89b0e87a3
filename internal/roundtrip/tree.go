package roundtrip

import (
	"bytes"
	"encoding/json"
	"slices"
)

// A node is a JSON value. Unlike what package json decodes, it keeps the order of members and the exact text of numbers.
type node struct {
	// name is set in a member of an object. It is a JSON string, with its quotes.
	name []byte
	// text is the value as it was parsed. In an object or an array only its first byte is sure to agree with children.
	text     []byte
	children []*node
}

// parse takes JSON that is valid and compact, as that of json.Marshal is.
func parse(encoded []byte) *node {
	n, _ := parseValue(encoded)
	return n
}

func parseValue(in []byte) (n *node, rest []byte) {
	n = &node{}
	switch in[0] {
	case '"':
		rest = skipString(in)
	case '{', '[':
		for rest = in[1:]; rest[0] != '}' && rest[0] != ']'; rest = bytes.TrimPrefix(rest, []byte(",")) {
			var name []byte
			if in[0] == '{' {
				colon := skipString(rest)
				name = rest[:len(rest)-len(colon)]
				rest = colon[1:]
			}
			var child *node
			child, rest = parseValue(rest)
			child.name = name
			n.children = append(n.children, child)
		}
		rest = rest[1:]
	default:
		if end := bytes.IndexAny(in, ",]}"); end >= 0 {
			rest = in[end:]
		}
	}
	n.text = in[:len(in)-len(rest)]
	return n, rest
}

// skipString returns what follows the string with which in starts.
func skipString(in []byte) []byte {
	i := 1
	for ; in[i] != '"'; i++ {
		if in[i] == '\\' {
			i++
		}
	}
	return in[i+1:]
}

func (n *node) isObject() bool { return n.text[0] == '{' }
func (n *node) isArray() bool  { return n.text[0] == '[' }
func (n *node) isNull() bool   { return n.text[0] == 'n' }
func (n *node) isNumber() bool { return n.text[0] == '-' || n.text[0] >= '0' && n.text[0] <= '9' }

// isBlank reports whether n is the usual JSON for a zero value.
func (n *node) isBlank() bool {
	return slices.Contains([]string{"null", "false", "0", `""`, "[]", "{}"}, string(n.text))
}

// key returns a member's name with no quotes or escapes.
func (n *node) key() string {
	if bytes.IndexByte(n.name, '\\') < 0 {
		return string(n.name[1 : len(n.name)-1])
	}
	var key string
	_ = json.Unmarshal(n.name, &key) // it is a valid string
	return key
}

// members returns an object's members by key. A nil node has none.
func (n *node) members() map[string]*node {
	if n == nil {
		return nil
	}
	members := make(map[string]*node, len(n.children))
	for _, child := range n.children {
		members[child.key()] = child
	}
	return members
}

// write appends n's JSON to out, but for the members that omit picks.
func (n *node) write(out []byte, omit func(*node) bool) []byte {
	if !n.isObject() && !n.isArray() {
		return append(out, n.text...)
	}
	out = append(out, n.text[0])
	start := len(out)
	for _, child := range n.children {
		if omit(child) {
			continue
		}
		if len(out) > start {
			out = append(out, ',')
		}
		if n.isObject() {
			out = append(out, child.name...)
			out = append(out, ':')
		}
		out = child.write(out, omit)
	}
	return append(out, n.text[len(n.text)-1])
}
