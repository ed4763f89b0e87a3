package sqldb

import (
	"fmt"
	"strings"

	"github.com/jmoiron/sqlx"
)

// SQL renders a template for db's engine and prefix. Results are cached for good, so a template must not contain values.
// A template is SQL with these placeholders:
//
//	?                         an argument, which is an int64 or a []byte
//	{now}                     the database's [Time], for leases
//	{time}                    the same for everything else, which a test can move: see [DB.AdvanceClock]
//	{greatest}, {least}       the engine's names for those functions
//	{insert_new}, {if_absent} the start and the end of an INSERT that does nothing if the key exists
//	{among}                   after a column, a test that the column's value is in an argument of the type [IDs]
//	{pin}                     on Postgres, a column that applies the settings which a write needs to return bytes
//	{name}                    any other object of dblock's, such as a table: see [Prefix.Render]
func (db *DB) SQL(template string) string {
	// The offset can change, so it has to be a part of the cache's key.
	if offset := db.clockOffset.Load(); offset != 0 {
		template = strings.ReplaceAll(template, "{time}", fmt.Sprintf("({now} + %d)", offset))
	}
	if query, ok := db.rendered.Load(template); ok {
		return query.(string)
	}

	query := db.render(template)
	db.rendered.Store(template, query)
	return query
}

// render replaces a template's placeholders.
func (db *DB) render(template string) string {
	query := strings.ReplaceAll(template, "{time}", "{now}")
	query = db.keywords().Replace(query)
	query = sqlx.Rebind(sqlx.BindType(db.Name()), query)

	// Names are filled in last, since a schema's name may contain text that looks like a placeholder.
	// The prefix would take {pin} for an object, so it renders only the parts in between.
	parts := strings.Split(query, "{pin}")
	for i, part := range parts {
		parts[i] = db.Prefix.Render(db.Engine, part)
	}
	return strings.Join(parts, db.postgresSettings)
}
