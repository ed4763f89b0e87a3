package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/migrations"
)

// dialects has the names that "dblock schema" takes.
var dialects = map[string]dialect.Dialect{
	"sqlite":     dialect.SQLite,
	"postgres":   dialect.Postgres,
	"postgresql": dialect.Postgres,
	"mysql":      dialect.MySQL,
	"mariadb":    dialect.MySQL,
}

func newSchemaCommand(db *database) *cobra.Command {
	return &cobra.Command{
		Use:   "schema DIALECT [PACKAGE...]",
		Short: "Print the SQL that creates the tables, with no connection",
		Long: "Print the SQL that creates the tables of locks, and of the packages that are named (" +
			packageList() + ", or all).",
		Example:   "  dblock schema postgres > dblock.sql\n  dblock schema mysql outbox --prefix ops.dblock_",
		Args:      cobra.MinimumNArgs(1),
		ValidArgs: slices.Sorted(maps.Keys(dialects)),
		RunE: func(cmd *cobra.Command, args []string) error {
			chosen, ok := dialects[strings.ToLower(args[0])]
			if !ok {
				return usageErrorf("unknown dialect: use sqlite, postgres, mysql or mariadb")
			}
			named, err := parsePackages(args[1:])
			if err != nil {
				return err
			}

			script, err := schemaScript(chosen, db.prefix, named)
			if err != nil {
				return withExitCode(err)
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), script)
			return withExitCode(err)
		},
	}
}

// schemaScript returns the SQL that creates the store's own tables, and then those of the named packages.
func schemaScript(chosen dialect.Dialect, prefix string, named []migrations.Line) (string, error) {
	script, err := migrations.SQL(chosen, prefix)
	if err != nil {
		return "", err
	}
	for _, set := range named {
		part, err := set.SQL(chosen, prefix)
		if err != nil {
			return "", err
		}
		script += "\n" + part
	}
	return script, nil
}
