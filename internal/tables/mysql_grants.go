package tables

import (
	"context"
	"database/sql"
	"regexp"
	"slices"
	"strings"
)

// The information schema silently leaves out what a user has no privilege on. This file finds out what that may be.

// grantLine matches a line of SHOW GRANTS, with its privileges, and the schema and the table that they are on.
var grantLine = regexp.MustCompile("^GRANT (.*?) ON (\\*|[`\"].*?[`\"])\\.(\\*|[`\"].*?[`\"]) TO ")

// schemaWildcards turns a grant's quoted pattern for schemas into a regular expression.
var schemaWildcards = strings.NewReplacer(`\\_`, `_`, `\\%`, `%`, `_`, `.`, `%`, `.*`)

// A sight says what the user is shown of a table.
type sight struct {
	// triggers needs the privilege TRIGGER on MySQL. MariaDB shows them to any user of the table.
	triggers bool
	// foreignKeys is set if the user may read every table of the schema, and so is shown each one that refers to the table.
	foreignKeys bool
}

func (s sight) isWhole() bool { return s.triggers && s.foreignKeys }

// sightOf goes by SHOW GRANTS, since the information schema leaves out what a user has through roles.
func (m *mysql) sightOf(ctx context.Context, c *Conn, name Name) (sight, error) {
	seen := sight{triggers: m.mariaDB}
	err := c.each(ctx, `SHOW GRANTS`, nil, func(rows *sql.Rows) error {
		var line string
		err := rows.Scan(&line)
		if g, ok := parseGrant(line); ok && g.covers(name) {
			seen.triggers = seen.triggers || g.has("TRIGGER")
			seen.foreignKeys = seen.foreignKeys || (g.table == "*" && g.has("SELECT"))
		}
		return err
	})
	return seen, err
}

// A grant is one line of SHOW GRANTS. Its schema and its table are each quoted, or else are a star.
type grant struct {
	privileges    []string
	schema, table string
}

func parseGrant(line string) (grant, bool) {
	match := grantLine.FindStringSubmatch(line)
	if match == nil {
		return grant{}, false
	}
	return grant{privileges: strings.Split(match[1], ", "), schema: match[2], table: match[3]}, true
}

func (g grant) has(privilege string) bool {
	return slices.Contains(g.privileges, privilege) || slices.Contains(g.privileges, "ALL PRIVILEGES")
}

func (g grant) covers(name Name) bool {
	switch {
	case g.schema == "*":
		return true
	case g.table != "*":
		return unquote(g.schema) == name.Schema && unquote(g.table) == name.Table
	default:
		matches, err := regexp.MatchString("^"+schemaWildcards.Replace(regexp.QuoteMeta(unquote(g.schema)))+"$", name.Schema)
		return matches && err == nil
	}
}

func unquote(name string) string {
	if len(name) < 2 {
		return name
	}
	quote := name[:1]
	return strings.ReplaceAll(name[1:len(name)-1], quote+quote, quote)
}
