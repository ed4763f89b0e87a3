package harness

import "github.com/dblock/dblock"

// AllPages reads a list from its first page to its last, and returns the items with the number of pages.
func AllPages[T any](e *Env, list func(dblock.ListOption) ([]T, error)) (all []T, pages int) {
	e.T.Helper()
	cursor := "not a cursor"
	_, err := list(dblock.Cursor(&cursor))
	e.ErrorIs(err, dblock.ErrInvalid)

	for cursor = ""; pages == 0 || cursor != ""; pages++ {
		page, err := list(dblock.Cursor(&cursor))
		e.NoError(err)
		all = append(all, page...)
	}
	return all, pages
}
