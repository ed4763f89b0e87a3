package idempotency

import (
	"maps"
	"net/http"
	"slices"
	"strings"
)

// A headerEdit is what a handler has done to a response's header. Outer handlers set
// their own values for each request, such as its id, so only the edit is stored and replayed.
type headerEdit struct {
	// Values replace those that a name has, unless it is among the Appended.
	Values   http.Header `json:"header,omitempty"`
	Appended []string    `json:"appended,omitempty"`
	Removed  []string    `json:"removed,omitempty"`
}

// editBetween returns the edit that turns one header into another.
func editBetween(before, after http.Header) headerEdit {
	edit := headerEdit{Values: http.Header{}}
	for name, values := range after {
		old, existed := before[name]
		grown := len(values) > len(old) && slices.Equal(values[:len(old)], old)
		switch {
		case existed && slices.Equal(old, values):
		case grown && (len(old) > 0 || accumulates(name)):
			edit.Values[name] = slices.Clone(values[len(old):])
			edit.Appended = append(edit.Appended, name)
		default:
			edit.Values[name] = slices.Clone(values)
		}
	}
	for name := range before {
		if _, ok := after[name]; !ok {
			edit.Removed = append(edit.Removed, name)
		}
	}
	return edit
}

func (e headerEdit) applyTo(header http.Header) {
	for _, name := range e.Removed {
		delete(header, name)
	}
	for name, values := range e.Values {
		if slices.Contains(e.Appended, name) {
			values = slices.Concat(header[name], values)
		}
		header[name] = values
	}
}

// accumulates reports whether each handler adds to a header, so that replacing it would lose what another has said.
func accumulates(name string) bool { return name == "Set-Cookie" || name == "Vary" }

// merge sets the values of from in header, but keeps the cookies and the Vary that header has.
func merge(header, from http.Header) {
	for name, values := range from {
		if !accumulates(name) {
			header[name] = slices.Clone(values)
			continue
		}
		for _, value := range values {
			if !slices.Contains(header[name], value) {
				header.Add(name, value)
			}
		}
	}
}

// removeCookies deletes Set-Cookie, however it is spelled. A cookie is a credential, and may have been revoked by the time of a repeat.
func removeCookies(header http.Header) {
	maps.DeleteFunc(header, func(name string, _ []string) bool { return isCookie(name) })
}

func isCookie(name string) bool {
	return strings.EqualFold(strings.TrimPrefix(name, http.TrailerPrefix), "Set-Cookie")
}

// trailersOf returns the values in a handler's final header that net/http sends after the body. sent is the header that went before it.
func trailersOf(sent, final http.Header) http.Header {
	trailers := http.Header{}
	for _, name := range listed(sent, "Trailer") {
		name = http.CanonicalHeaderKey(name)
		trailers[name] = final[name]
	}
	for name, values := range final {
		if strings.HasPrefix(name, http.TrailerPrefix) {
			trailers[name] = values
		}
	}
	return trailers
}

// listed returns the items of a header whose values are lists with commas.
func listed(header http.Header, name string) (items []string) {
	for _, value := range header.Values(name) {
		for item := range strings.SplitSeq(value, ",") {
			if strings.TrimSpace(item) != "" {
				items = append(items, strings.TrimSpace(item))
			}
		}
	}
	return items
}
