package sqldb

import (
	"slices"
	"strconv"
	"strings"
)

// IDs is the argument of {among} in a template. It must not be empty.
type IDs []int64

// MaxIDs is the greatest number of ids that a write may name. From 1,000 up, MariaDB turns the list into a join.
const MaxIDs = 900

// appendTo appends the ids to text, as in "1,2,3".
func (ids IDs) appendTo(text []byte) []byte {
	for i, id := range ids {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, id, 10)
	}
	return text
}

func isIDs(arg any) bool {
	_, ok := arg.(IDs)
	return ok
}

// inlineIDs writes each argument of the type IDs into the query, in place of its "?". It returns the other arguments.
func inlineIDs(query string, args []any) (string, []any) {
	if !slices.ContainsFunc(args, isIDs) {
		return query, args
	}

	var inlined []byte
	var otherArgs []any
	rest := query
	for _, arg := range args {
		before, after, _ := strings.Cut(rest, "?")
		inlined = append(inlined, before...)
		rest = after

		if ids, ok := arg.(IDs); ok {
			inlined = ids.appendTo(inlined)
		} else {
			inlined = append(inlined, '?')
			otherArgs = append(otherArgs, arg)
		}
	}
	return string(inlined) + rest, otherArgs
}

// idsAsArrays returns args with each one of the type IDs turned into the literal of a Postgres array.
func idsAsArrays(args []any) []any {
	if !slices.ContainsFunc(args, isIDs) {
		return args
	}

	converted := slices.Clone(args)
	for i, arg := range args {
		if ids, ok := arg.(IDs); ok {
			converted[i] = "{" + string(ids.appendTo(nil)) + "}"
		}
	}
	return converted
}
