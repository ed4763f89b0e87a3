package dblock

import "github.com/dblock/dblock/internal/paging"

// namesPerPage is the size of a page in the lists that take no limit.
const namesPerPage = 100

// A ListOption shapes a call that returns a list, in this package or in an opt-in one.
type ListOption paging.Option

// Cursor has a list read page by page. The call starts at *cursor, or at the beginning if that is empty. If it succeeds, it sets
// *cursor to the start of the next page, or to "" after the last one. Only the cursor tells the end, since a page may be short or empty.
//
// A cursor is text that can go into a URL, and is good in any process. One that did not come from the same kind
// of list gives [ErrInvalid]. An item that changes its place between two pages may be shown twice, or not at all.
func Cursor(cursor *string) ListOption { return ListOption(paging.With(cursor)) }
