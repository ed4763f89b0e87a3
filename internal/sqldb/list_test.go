package sqldb

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

var twoRows = List{
	Columns: []string{"id", "name"},
	Rows:    [][]any{{int64(1), []byte("a")}, {int64(-2), []byte{}}},
}

func TestAListsForms(t *testing.T) {
	assert.Equal(t, "(1,x'61'),(-2,x'')", twoRows.Tuples())
	assert.Equal(t, "(SELECT 1 id,x'61' name UNION ALL SELECT -2,x'')", twoRows.Derived())

	source, args := twoRows.Unnest()
	assert.Equal(t, "unnest(?::bigint[], ?::bytea[]) c(id, name)", source)
	assert.Equal(t, []any{"{1,-2}", `{\\x61,\\x}`}, args)
}

func TestALookupsQuery(t *testing.T) {
	for engine, want := range map[Engine]string{
		SQLite: "SELECT t.v FROM (VALUES (?, ?), (?, ?)) k CROSS JOIN `x_t` t " +
			"WHERE true AND t.id = k.column1 AND t.name = k.column2",
		Postgres: `SELECT t.v FROM unnest($1::bigint[], $2::bytea[]) c(id, name) ` +
			`JOIN "x_t" t ON t.id = c.id AND t.name = c.name WHERE true`,
		MySQL: "SELECT t.v FROM `x_t` t FORCE INDEX (PRIMARY) WHERE true AND (t.id, t.name) IN ((1,x'61'),(-2,x''))",
	} {
		query, _ := offlineDB(t, engine).Lookup(Lookup{Select: "t.v", Table: "{t}", Keys: twoRows})
		assert.Equal(t, want, query)
	}
}

func TestIDsAreSentInEachEnginesForm(t *testing.T) {
	args := []any{int64(7), IDs{1, 2}, int64(8)}

	query, rest := inlineIDs("a = ? AND b IN (?) AND c = ? LIMIT 1", args)
	assert.Equal(t, "a = ? AND b IN (1,2) AND c = ? LIMIT 1", query)
	assert.Equal(t, []any{int64(7), int64(8)}, rest)

	assert.Equal(t, []any{int64(7), "{1,2}", int64(8)}, idsAsArrays(args))
	assert.Equal(t, IDs{1, 2}, args[1], "the caller may send its arguments again")
}

func TestAnUpsertsStatement(t *testing.T) {
	upsert := Insertion{Table: "{t}", Rows: twoRows, Key: []string{"id"}, Update: []string{"name"}}
	for engine, want := range map[Engine]string{
		SQLite: "INSERT INTO `x_t` (id, name) VALUES (?, ?), (?, ?) ON CONFLICT (id) DO UPDATE SET name = excluded.name",
		Postgres: `INSERT INTO "x_t" (id, name) SELECT c.id, c.name FROM unnest($1::bigint[], $2::bytea[]) c(id, name) ` +
			`ON CONFLICT (id) DO UPDATE SET name = excluded.name`,
		MySQL: "INSERT INTO `x_t` (id, name) VALUES (?, ?), (?, ?) ON DUPLICATE KEY UPDATE name = VALUES(name)",
	} {
		var queries []string
		for query := range offlineDB(t, engine).Insert(upsert) {
			queries = append(queries, query)
		}
		assert.Equal(t, []string{want}, queries)
	}
}

func TestHowManyRowsAnInsertTakes(t *testing.T) {
	for name, test := range map[string]struct{ rows, rowBytes, want int }{
		"a few small rows":       {rows: 3, rowBytes: 1, want: 3},
		"more than a page":       {rows: PageSize + 1, rowBytes: 1, want: PageSize},
		"large rows":             {rows: 3, rowBytes: maxInsertBytes / 2, want: 2},
		"a row beyond the limit": {rows: 2, rowBytes: maxInsertBytes + 1, want: 1},
	} {
		rows := slices.Repeat([][]any{{make([]byte, test.rowBytes)}}, test.rows)
		assert.Equal(t, test.want, rowsInNextInsert(rows), name)
	}
}
