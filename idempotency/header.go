package idempotency

import (
	"maps"
	"net/http"
	"slices"
	"strings"
)

// A headerEdit is what a handler has done to a response's header. Outer handlers set their
// own values for each request, such as the request's id, so only the edit is stored and replayed.
type headerEdit struct {
	// Values has the values that the handler set. They replace a header's earlier values, unless its name is in Appended.
	Values http.Header `json:"header,omitempty"`
	// Appended names the headers whose Values go after their earlier values.
	Appended []string `json:"appended,omitempty"`
	// Removed names the headers that the handler deleted.
	Removed []string `json:"removed,omitempty"`
}

// editBetween returns the edit that turns the header before into the header after.
func editBetween(before, after http.Header) headerEdit {
	edit := headerEdit{Values: http.Header{}}
	for name, values := range after {
		old, existed := before[name]
		if existed && slices.Equal(old, values) {
			continue
		}

		// A header that had no values counts as appended to only if it is one that every handler adds to.
		extendsOld := len(values) > len(old) && slices.Equal(values[:len(old)], old)
		if extendsOld && (len(old) > 0 || isCumulative(name)) {
			edit.Values[name] = slices.Clone(values[len(old):])
			edit.Appended = append(edit.Appended, name)
		} else {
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

// isCumulative reports whether each handler adds to a header, so that to replace it would lose another handler's values.
func isCumulative(name string) bool { return name == "Set-Cookie" || name == "Vary" }

// mergeHeader sets the values of src in dst. A cumulative header keeps the values that it has in dst, and gets the missing ones.
func mergeHeader(dst, src http.Header) {
	for name, values := range src {
		if !isCumulative(name) {
			dst[name] = slices.Clone(values)
			continue
		}
		for _, value := range values {
			if !slices.Contains(dst[name], value) {
				dst.Add(name, value)
			}
		}
	}
}

// removeCookies deletes Set-Cookie, however it is spelled.
// A cookie is a credential, and may have been revoked by the time of a repeat.
func removeCookies(header http.Header) {
	maps.DeleteFunc(header, func(name string, _ []string) bool { return isCookie(name) })
}

func isCookie(name string) bool {
	return strings.EqualFold(strings.TrimPrefix(name, http.TrailerPrefix), "Set-Cookie")
}

// trailersOf returns the values in a handler's final header that net/http sends after the body.
// sent is the header that went before the body.
func trailersOf(sent, final http.Header) http.Header {
	// A trailer is either announced in the header Trailer, or has a name that starts with TrailerPrefix.
	trailers := http.Header{}
	for _, name := range listItems(sent, "Trailer") {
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

// listItems returns the items of a header whose values are comma-separated lists.
func listItems(header http.Header, name string) []string {
	var items []string
	for _, value := range header.Values(name) {
		for item := range strings.SplitSeq(value, ",") {
			item = strings.TrimSpace(item)
			if item != "" {
				items = append(items, item)
			}
		}
	}
	return items
}
