// Package paging reads and writes the cursors of lists. A cursor has the place of a page's last item in the list's order, and the
// kind of list that it is for. It is text that suits a URL, and since it may come back from a browser, nothing in it is trusted.
package paging

import (
	"encoding/base64"
	"encoding/json"
	"strings"

	"github.com/dblock/dblock/internal/errs"
)

// maxCursorBytes leaves room for a name of 512 bytes in which every byte is escaped.
const maxCursorBytes = 8 << 10

// An Option carries the caller's cursor variable. The root package exports a type that is defined from this one.
type Option struct{ cursor *string }

// With returns the option for a cursor variable.
func With(cursor *string) Option { return Option{cursor: cursor} }

// A Page is one call of a list, whose order has places of the type P.
type Page[P any] struct {
	// After is the place after which the page starts. It is nil for the first page.
	After *P

	list string
	// cursor is nil if the caller has asked for none.
	cursor *string
}

// Open reads the cursor that the options have, if they have one. list names the kind of list.
func Open[P any, O ~struct{ cursor *string }](list string, limit int, opts []O) (Page[P], error) {
	page := Page[P]{list: list}
	if limit < 1 {
		return page, errs.Invalid("the limit is %d: it must be at least 1", limit)
	}
	if len(opts) == 0 {
		return page, nil
	}
	page.cursor = Option(opts[0]).cursor
	if page.cursor == nil || len(opts) > 1 {
		return page, errs.Invalid("give Cursor once, with the address of a string")
	}
	if *page.cursor == "" {
		return page, nil
	}

	errMalformed := errs.Invalid("the cursor did not come from a list of %s", list)
	encoded, isOfList := strings.CutPrefix(*page.cursor, list+"_")
	if !isOfList || len(encoded) > maxCursorBytes {
		return page, errMalformed
	}
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || json.Unmarshal(decoded, &page.After) != nil || page.After == nil {
		return page, errMalformed
	}
	return page, nil
}

// Wanted reports whether the caller has given a cursor variable.
func (p Page[P]) Wanted() bool { return p.cursor != nil }

// Start returns the place after which the page starts, which for the first page is the zero place.
func (p Page[P]) Start() P {
	var start P
	if p.After != nil {
		start = *p.After
	}
	return start
}

// Close sets the caller's cursor after a page of count items has been read. A page that is
// short of its limit is the last one. Otherwise placeOf is asked for the place of the last item.
func (p Page[P]) Close(count, limit int, placeOf func(index int) P) {
	if p.cursor == nil {
		return
	}
	if count < limit {
		*p.cursor = ""
		return
	}
	encoded, _ := json.Marshal(placeOf(count - 1)) // a place has only numbers and text
	*p.cursor = p.list + "_" + base64.RawURLEncoding.EncodeToString(encoded)
}
