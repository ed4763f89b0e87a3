package store

import (
	"context"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
)

// The writes in this file take no queue lock. Each one either adds a row, or is conditional on a row's [Claim], so
// that of two writers that race for a row one changes nothing. A package that keeps columns of its own in the
// queue's table passes them as fields, and one statement then writes the queue's columns together with its own.

// A Field is a column with its value, which is an int64 or a []byte.
type Field struct {
	Column string
	Value  any
}

const completeRow = `UPDATE {work} SET completed = 1 WHERE seq = ? AND holder = ? AND claims = ? AND completed = 0`

// Complete records a handler's success in the handler's own transaction.
// It reports false if the row has been completed already, or has been claimed again.
func (s *Store) Complete(ctx context.Context, tx sqldb.Execer, row Row) (bool, error) {
	changed, err := s.db.InCallerTx(tx).Exec(ctx, s.SQL(completeRow), row.Seq, row.Holder, row.Claims)
	return changed > 0, err
}

// A NewRow is a row that is to be added to a queue. The rows of one insertion must have the same columns.
type NewRow struct {
	Queue int64
	Size  int64
	// Header is nil for a row that is ready, and due by the database's clock at once.
	Header *Header
	// Own has the row's key, if it has one, and the package's own columns.
	Own []Field
}

func (h Header) fields() []Field {
	return []Field{
		{"state", int64(h.State)},
		{"holder", h.Holder},
		{"claims", h.Claims},
		{"crashes", h.Crashes},
		{"due", int64(h.Due)},
	}
}

// Insertion returns the insertion that adds one row or more. The caller says in the result what is to happen if a row exists.
func (s *Store) Insertion(rows []NewRow) sqldb.Insertion {
	insertion := sqldb.Insertion{Table: s.Work, TimestampColumns: []string{"created"}}
	for i, row := range rows {
		fields := append([]Field{{"queue", row.Queue}, {"size", row.Size}}, row.Own...)
		if row.Header != nil {
			fields = append(fields, row.Header.fields()...)
		}
		if i == 0 {
			insertion.Rows.Columns = columnsOf(fields)
		}
		insertion.Rows.Rows = append(insertion.Rows.Rows, valuesOf(fields))
	}
	if rows[0].Header == nil {
		insertion.TimestampColumns = append(insertion.TimestampColumns, "due")
	}
	return insertion
}

// Overwrite returns the statements that replace the header and the changed columns of many rows at once. It takes the form of an insertion
// that meets each row by its unique key. So the rows must exist, and the caller's transaction must have locked them and checked their claims.
func (s *Store) Overwrite(rows []NewRow, key string, changed []Field) sqldb.Insertion {
	insertion := s.Insertion(rows)
	insertion.Key = []string{key}
	insertion.Update = columnsOf(slices.Concat(Header{}.fields(), changed))
	return insertion
}

// A ConditionalWrite replaces a row's header, if the row still has the claim From. A caller claims,
// recovers, releases and finishes a row in this way, with the transitions of [Header].
type ConditionalWrite struct {
	From Claim
	To   Header
	// Set has the package's own columns that are written too. Where finds the row, and may add conditions.
	Set   []Field
	Where []Field
}

// Update returns the template of a conditional write, which changes one row or none. The template ends with its condition.
func (s *Store) Update(write ConditionalWrite) (template string, args []any) {
	claim := []Field{
		{"state", int64(write.From.State)},
		{"holder", write.From.Holder},
		{"claims", write.From.Claims},
	}
	set := slices.Concat(write.To.fields(), write.Set)
	where := slices.Concat(write.Where, claim)

	template = `UPDATE ` + s.Work + ` SET ` + strings.Join(columnsOf(set), " = ?, ") + ` = ?` +
		` WHERE ` + strings.Join(columnsOf(where), " = ? AND ") + ` = ?`
	return template, valuesOf(slices.Concat(set, where))
}

// Touch returns the template of an update that changes the rows which meet a condition, and nothing that a reader relies on.
// A transaction locks a row with it, and one that cannot run queries learns from its count whether there is such a row.
// The update must make a real change, since MySQL otherwise counts the row only under some settings.
//
// Touch is only for tables whose rows are added with a size of 0, since it flips the size between 0 and 1.
func (s *Store) Touch(condition string) string {
	return `UPDATE ` + s.Work + ` SET size = CASE WHEN size = 0 THEN 1 ELSE 0 END WHERE ` + condition
}

// Wake returns an update that makes the transition [Header.Woken], and a package's own assignments, in the rows that meet a condition.
func (s *Store) Wake(assignments, condition string) string {
	return `UPDATE ` + s.Work + ` SET ` + assignments + `,
		due = CASE WHEN state = {parked} OR (state = {ready} AND due > {time}) THEN {time} ELSE due END,
		state = CASE WHEN state = {parked} THEN {ready} ELSE state END
		WHERE ` + condition
}

// TouchIf returns an assignment for MySQL that serves as [Store.Touch] does. It raises the size by one if the row meets a condition.
func TouchIf(condition string) string {
	return `size = size + (` + condition + `)`
}

func columnsOf(fields []Field) []string {
	columns := make([]string, len(fields))
	for i, field := range fields {
		columns[i] = field.Column
	}
	return columns
}

func valuesOf(fields []Field) []any {
	values := make([]any, len(fields))
	for i, field := range fields {
		values[i] = field.Value
	}
	return values
}
