package sqldb

import (
	"fmt"
	"iter"
	"slices"
	"strings"
)

// An Insertion adds a list's rows to a table, in their order.
type Insertion struct {
	// Table is named as in a template.
	Table string
	Rows  List
	// TimestampColumns are further columns, which are set to {time}.
	TimestampColumns []string
	// Key, if set, has the columns of a unique key. A row that exists with the same key then stays, and is no error.
	Key []string
	// Update has the columns in which such an existing row takes the new values.
	Update []string
	// LockExisting, in place of Update, has such a row locked until the transaction ends.
	LockExisting bool
	// UntilColumn, if set, is a column of Rows whose values are times. It gets the time that is left until then, or 0.
	UntilColumn string
}

// maxInsertBytes bounds the values in a statement of several rows. As text they may take twice as much.
const maxInsertBytes = 1 << 20

// Insert returns the statements that carry out an insertion, each with its arguments.
// There is more than one if the rows are many or large.
func (db *DB) Insert(insertion Insertion) iter.Seq2[string, []any] {
	template := db.insertTemplateFor(insertion)
	return func(yield func(string, []any) bool) {
		remaining := insertion.Rows.Rows
		for len(remaining) > 0 {
			count := rowsInNextInsert(remaining)
			batch := List{Columns: insertion.Rows.Columns, Rows: remaining[:count]}
			remaining = remaining[count:]

			if !yield(db.insertStatement(template, batch)) {
				return
			}
		}
	}
}

// An insertTemplate has the parts of an insertion's SQL that do not depend on the number of rows.
type insertTemplate struct {
	head       string // as in "INSERT INTO {things} (a, b, created) "
	row        string // as in "(?, ?, {time})"
	selection  string // as in "c.a, c.b, {time}"
	onConflict string // as in " {if_absent}"
}

func (db *DB) insertTemplateFor(insertion Insertion) insertTemplate {
	verb, onConflict := db.conflictHandling(insertion)
	columns := slices.Concat(insertion.Rows.Columns, insertion.TimestampColumns)
	timestamps := strings.Repeat(", {time}", len(insertion.TimestampColumns))
	var values, selected []string
	for _, column := range insertion.Rows.Columns {
		form := "%s"
		if column == insertion.UntilColumn {
			form = "{greatest}(%s - {time}, 0)"
		}
		values = append(values, fmt.Sprintf(form, "?"))
		selected = append(selected, fmt.Sprintf(form, "c."+column))
	}
	return insertTemplate{
		head:       verb + " INTO " + insertion.Table + " (" + strings.Join(columns, ", ") + ") ",
		row:        "(" + strings.Join(values, ", ") + timestamps + ")",
		selection:  strings.Join(selected, ", ") + timestamps,
		onConflict: onConflict,
	}
}

// conflictHandling returns the first words and the last clause of an insertion's statements.
func (db *DB) conflictHandling(insertion Insertion) (verb, clause string) {
	if insertion.Key == nil {
		return "INSERT", ""
	}
	if insertion.LockExisting {
		return "INSERT", db.lockOnConflict(insertion)
	}
	if insertion.Update == nil {
		return "{insert_new}", " {if_absent}"
	}

	clause = " ON CONFLICT (" + strings.Join(insertion.Key, ", ") + ") DO UPDATE SET "
	assignment := "%[1]s = excluded.%[1]s"
	if db.Engine == MySQL {
		clause = " ON DUPLICATE KEY UPDATE "
		assignment = "%[1]s = VALUES(%[1]s)"
	}

	assignments := make([]string, len(insertion.Update))
	for i, column := range insertion.Update {
		assignments[i] = fmt.Sprintf(assignment, column)
	}
	return "INSERT", clause + strings.Join(assignments, ", ")
}

// lockOnConflict returns the clause of an update that changes nothing. Both servers lock the row for it all the same.
func (db *DB) lockOnConflict(insertion Insertion) string {
	if db.Engine == MySQL {
		return fmt.Sprintf(" ON DUPLICATE KEY UPDATE %[1]s = %[1]s", insertion.Key[0])
	}
	// An assignment to a column of the key would have Postgres take a stronger lock.
	last := insertion.Rows.Columns[len(insertion.Rows.Columns)-1]
	return fmt.Sprintf(" ON CONFLICT (%s) DO UPDATE SET %[2]s = excluded.%[2]s WHERE false", strings.Join(insertion.Key, ", "), last)
}

// insertStatement returns the statement that inserts one batch of rows.
func (db *DB) insertStatement(template insertTemplate, batch List) (query string, args []any) {
	switch {
	case len(batch.Rows) == 1:
		return db.SQL(template.head + "VALUES " + template.row + template.onConflict), slices.Concat(batch.Rows...)

	case db.Engine == Postgres:
		source, arrays := batch.Unnest()
		return db.SQL(template.head + "SELECT " + template.selection + " FROM " + source + template.onConflict), arrays

	default:
		// The parts are rendered one by one, or the cache of templates would get an entry for every number of rows.
		head := db.SQL(template.head + "VALUES ")
		firstRows := strings.Repeat(db.SQL(template.row+", "), len(batch.Rows)-1)
		lastRow := db.SQL(template.row + template.onConflict)
		return head + firstRows + lastRow, slices.Concat(batch.Rows...)
	}
}

// rowsInNextInsert returns how many of the first rows go into one statement. The first row always does, however large it is.
func rowsInNextInsert(rows [][]any) int {
	size := 0
	for i, row := range rows {
		for _, value := range row {
			if bytes, ok := value.([]byte); ok {
				size += len(bytes)
			}
		}

		tooLarge := i > 0 && size > maxInsertBytes
		if i == PageSize || tooLarge {
			return i
		}
	}
	return len(rows)
}
