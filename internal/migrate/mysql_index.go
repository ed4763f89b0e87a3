package migrate

import (
	"fmt"
	"regexp"

	"github.com/dblock/dblock/internal/sqldb"
)

// createIndexPattern matches a statement in a template, and captures the index, the table and the columns.
var createIndexPattern = regexp.MustCompile(`(?m)^CREATE INDEX IF NOT EXISTS (\w+) ON \{(\w+)\} (.*);$`)

// conditionalIndexFormat creates an index unless it exists. MySQL has no IF statement outside stored programs, so the
// script chooses between two texts, and runs the one chosen as a prepared statement.
//
// The arguments are a description for the comment, the schema, the table, the index, and the statement that creates the index.
const conditionalIndexFormat = `-- %s, unless it exists.
SET @dblock_sql = IF(EXISTS (SELECT 1 FROM information_schema.statistics
    WHERE table_schema = %s AND table_name = %s AND index_name = '%s'),
    'DO 0', %s);
PREPARE dblock_step FROM @dblock_sql;
EXECUTE dblock_step;
DEALLOCATE PREPARE dblock_step;`

// emulateCreateIndexIfNotExists replaces each CREATE INDEX IF NOT EXISTS in a template with statements that do the same on MySQL.
func emulateCreateIndexIfNotExists(template string, prefix sqldb.Prefix) string {
	schema := "DATABASE()"
	if prefix.Schema() != "" {
		schema = mysqlTextLiteral(prefix.Schema())
	}

	return createIndexPattern.ReplaceAllStringFunc(template, func(statement string) string {
		match := createIndexPattern.FindStringSubmatch(statement)
		index, table, columns := match[1], match[2], match[3]

		create := fmt.Sprintf("CREATE INDEX %s ON {%s} %s", index, table, columns)
		tableLiteral := mysqlTextLiteral(prefix.Local(table))
		createLiteral := mysqlTextLiteral(prefix.Render(sqldb.MySQL, create))
		return fmt.Sprintf(conditionalIndexFormat, create, schema, tableLiteral, index, createLiteral)
	})
}

// mysqlTextLiteral returns a literal for a text, which means the same in any SQL mode.
func mysqlTextLiteral(text string) string { return fmt.Sprintf("_utf8mb4 x'%x'", text) }
