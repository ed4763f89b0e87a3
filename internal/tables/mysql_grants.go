package tables

import (
	"context"
	"database/sql"
	"regexp"
	"strings"
)

// MySQL shows a table's triggers only to a user who has the privilege TRIGGER on it. MariaDB shows them to any user of the table.

// grantOfTrigger matches a line of SHOW GRANTS, with the schema and the table that it is on.
var grantOfTrigger = regexp.MustCompile("^GRANT (?:ALL PRIVILEGES|(?:.*, )?TRIGGER(?:, .*)?) ON (\\*|[`\"].*?[`\"])\\.(\\*|[`\"].*[`\"]) TO ")

// schemaWildcards turns a grant's quoted pattern for schemas into a regular expression.
var schemaWildcards = strings.NewReplacer(`\\_`, `_`, `\\%`, `%`, `_`, `.`, `%`, `.*`)

// maySeeTriggers goes by SHOW GRANTS, since the information schema leaves out what a user has through roles.
func (m *mysql) maySeeTriggers(ctx context.Context, c *Conn, name Name) (bool, error) {
	if m.mariaDB {
		return true, nil
	}
	granted := false
	err := c.each(ctx, `SHOW GRANTS`, nil, func(rows *sql.Rows) error {
		var grant string
		err := rows.Scan(&grant)
		granted = granted || grantsTrigger(grant, name)
		return err
	})
	return granted, err
}

func grantsTrigger(grant string, name Name) bool {
	match := grantOfTrigger.FindStringSubmatch(grant)
	if match == nil {
		return false
	}
	schema, table := unquote(match[1]), unquote(match[2])
	switch {
	case match[1] == "*":
		return true
	case match[2] != "*":
		return schema == name.Schema && table == name.Table
	default:
		matches, err := regexp.MatchString("^"+schemaWildcards.Replace(regexp.QuoteMeta(schema))+"$", name.Schema)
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
