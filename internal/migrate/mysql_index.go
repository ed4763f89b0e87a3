package migrate

import (
	"fmt"
	"regexp"

	"github.com/dblock/dblock/internal/sqldb"
)

var indexIfAbsent = regexp.MustCompile(`(?m)^CREATE INDEX IF NOT EXISTS (\w+) ON \{(\w+)\} (.*);$`)

// spellOutIndexes replaces each CREATE INDEX IF NOT EXISTS, which MySQL lacks, with statements that do as much.
func spellOutIndexes(template string, prefix sqldb.Prefix) string {
	literal := func(text string) string { return fmt.Sprintf("_utf8mb4 x'%x'", text) } // it means the same in any SQL mode
	schema := "DATABASE()"
	if prefix.Schema() != "" {
		schema = literal(prefix.Schema())
	}
	return indexIfAbsent.ReplaceAllStringFunc(template, func(statement string) string {
		m := indexIfAbsent.FindStringSubmatch(statement)
		index, table, columns := m[1], m[2], m[3]
		create := fmt.Sprintf("CREATE INDEX %s ON {%s} %s", index, table, columns)
		return fmt.Sprintf(`-- %s, unless it exists.
SET @dblock_sql = IF(EXISTS (SELECT 1 FROM information_schema.statistics
    WHERE table_schema = %s AND table_name = %s AND index_name = '%s'),
    'DO 0', %s);
PREPARE dblock_step FROM @dblock_sql;
EXECUTE dblock_step;
DEALLOCATE PREPARE dblock_step;`, create, schema, literal(prefix.Local(table)), index, literal(prefix.Render(sqldb.MySQL, create)))
	})
}
