package migrate

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
)

var gooseAnnotationPattern = regexp.MustCompile(`(?m)^-- \+goose .*\n`)

// refuseSecondSetFormat starts a script on Postgres. Its arguments are the statement
// that takes the migration lock, the expression for the reason to refuse, and the cure.
const refuseSecondSetFormat = `%s;
DO $$
DECLARE
    reason text := %s;
BEGIN
    IF reason IS NOT NULL THEN
        RAISE '%%: %s', reason;
    END IF;
END $$;
`

// Script returns SQL that does what [Set.Apply] does, for people who run migrations with their own tools.
func (s Set) Script(engine sqldb.Engine, prefix sqldb.Prefix) (string, error) {
	p, err := newPlan(s, engine, prefix)
	if err != nil {
		return "", err
	}
	statements := engineStatements[engine]

	var script strings.Builder
	if statements.changeSettings != "" {
		script.WriteString(statements.changeSettings + ";\n\n")
	}
	if p.secondSetRefusal != "" {
		fmt.Fprintf(&script, refuseSecondSetFormat, statements.lock, p.secondSetRefusal, sqldb.SecondSetCure)
	}

	script.WriteString(p.createVersionTable)
	for i, migration := range p.migrations {
		script.WriteString("\n" + gooseAnnotationPattern.ReplaceAllString(migration, ""))
		script.WriteString("\n" + p.recordVersion(i+1))
	}

	if statements.restoreSettings != "" {
		script.WriteString("\n" + statements.restoreSettings + ";\n")
	}
	return script.String(), nil
}
