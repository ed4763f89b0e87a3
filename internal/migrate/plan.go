package migrate

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
)

// versionTableFiles has, for each engine, the DDL of the table in which goose records a set's migrations.
//
//go:embed versions/*.sql
var versionTableFiles embed.FS

// A plan is a migration set's SQL, rendered for one engine and one prefix.
type plan struct {
	set    Set
	engine sqldb.Engine
	prefix sqldb.Prefix

	// enterSchema, if set, is a statement that points the transaction at the Postgres schema that is to have the tables.
	enterSchema string
	// secondSetRefusal, if set, is an expression for the reason not to make the tables: see [sqldb.Prefix.SecondSetRefusal].
	secondSetRefusal string

	// createVersionTable has the statements that make the version table and record version 0. They are safe to repeat.
	createVersionTable string
	// migrations has the text of each migration. The first is version 1.
	migrations []string
}

func newPlan(set Set, engine sqldb.Engine, prefix sqldb.Prefix) (*plan, error) {
	p := &plan{set: set, engine: engine, prefix: prefix}
	if engine == sqldb.Postgres {
		p.placeInPostgresSchema(prefix)
	}

	ddl, err := versionTableFiles.ReadFile("versions/" + engine.Name() + ".sql")
	if err != nil {
		return nil, err
	}
	ddlTemplate := strings.ReplaceAll(string(ddl), "{migrations}", set.versionTablePlaceholder())
	p.createVersionTable = p.render(ddlTemplate) + p.recordVersion(0)

	for _, name := range set.fileNames(engine) {
		content, err := fs.ReadFile(set.Files, name)
		if err != nil {
			return nil, err
		}
		template := string(content)
		if engine == sqldb.MySQL {
			template = emulateCreateIndexIfNotExists(template, p.prefix)
		}
		p.migrations = append(p.migrations, p.render(template))
	}
	return p, nil
}

// placeInPostgresSchema has the plan make its objects in prefix's schema, unless they would be a second set that nobody
// asked for.
func (p *plan) placeInPostgresSchema(prefix sqldb.Prefix) {
	if prefix.Schema() != "" {
		// A function that had the schema's name in its body would break if the schema were renamed or copied.
		// So a schema that the user did not write goes only into the search path.
		p.prefix = prefix.AsGiven()
		p.enterSchema = "SELECT " + prefix.SetSearchPath()
	}
	if !prefix.HasExplicitSchema() {
		p.secondSetRefusal = prefix.SecondSetRefusal(p.set.schemaMarkers()...)
	}
}

// render fills in the names of a template's objects.
func (p *plan) render(template string) string { return p.prefix.Render(p.engine, template) }

// recordVersion returns a statement that records a version as applied, unless it is recorded already.
func (p *plan) recordVersion(version int) string {
	const template = `INSERT INTO %[1]s (version_id, is_applied)
SELECT %[2]d, true FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM %[1]s WHERE version_id = %[2]d);
`
	return p.render(fmt.Sprintf(template, p.set.versionTablePlaceholder(), version))
}
