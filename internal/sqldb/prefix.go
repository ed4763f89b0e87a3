package sqldb

import (
	"regexp"
	"strings"

	"github.com/dblock/dblock/internal/errs"
)

// DefaultPrefix starts the name of every table unless the user says otherwise.
const DefaultPrefix = "dblock_"

// A Prefix says where dblock's objects, such as its tables, are in a database.
type Prefix struct {
	// schema is the Postgres schema, the MySQL database or the attached SQLite file. It may be empty.
	schema string
	// stem starts the name of every object.
	stem string
	// schemaInferred is set if the user gave no schema, and schema is where the connection pointed when the database was opened.
	schemaInferred bool
}

// prefixPattern matches a schema and a stem. The stem's limit leaves room for the longest object's name in Postgres's 63 bytes.
var prefixPattern = regexp.MustCompile(`^(?:([A-Za-z_]\w{0,62})\.)?([A-Za-z_]\w{0,39})?$`)

// ParsePrefix reads "stem", "schema.stem" or "schema.".
func ParsePrefix(text string) (Prefix, error) {
	match := prefixPattern.FindStringSubmatch(text)
	if match == nil || text == "" {
		return Prefix{}, errs.Invalid("table prefix %.120q is not an identifier: use up to 40 letters, digits and "+
			"underscores, not starting with a digit, after an optional schema name (up to 63) and a dot", text)
	}
	return Prefix{schema: match[1], stem: match[2]}, nil
}

// Schema returns the schema, or on MySQL the database. It returns "" if the connection is to decide.
func (p Prefix) Schema() string { return p.schema }

// HasExplicitSchema reports whether the user wrote the schema into the prefix.
func (p Prefix) HasExplicitSchema() bool { return p.schema != "" && !p.schemaInferred }

// AsGiven returns the prefix as the user wrote it, without any schema that was inferred.
func (p Prefix) AsGiven() Prefix {
	if p.schemaInferred {
		return Prefix{stem: p.stem}
	}
	return p
}

// withDefaultSchema returns the prefix with an inferred schema, unless it has a schema already.
// Once every name has its schema, no later change to a connection's settings can move the tables.
func (p Prefix) withDefaultSchema(schema string) Prefix {
	if p.schema == "" {
		p.schema = schema
		p.schemaInferred = true
	}
	return p
}

// Local returns an object's name without its schema, unquoted.
func (p Prefix) Local(object string) string { return p.stem + object }

// objectPattern matches {object} and {.object}.
var objectPattern = regexp.MustCompile(`\{\.?[a-z_]+\}`)

// Render replaces {object} in a template with the object's full name, and {.object} with its name inside its schema.
func (p Prefix) Render(engine Engine, template string) string {
	return objectPattern.ReplaceAllStringFunc(template, func(placeholder string) string {
		object, omitSchema := strings.CutPrefix(strings.Trim(placeholder, "{}"), ".")
		name := engine.Quote(p.Local(object))
		if omitSchema || p.schema == "" {
			return name
		}
		return engine.Quote(p.schema) + "." + name
	})
}
