package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/migrate"
	"github.com/dblock/dblock/migrations"
)

// lines are the opt-in packages' migrations.
var lines = []migrations.Line{migrations.Outbox, migrations.Barrier, migrations.Webhook, migrations.Saga, migrations.XA}

func lineNames() (names []string) {
	for _, l := range lines {
		names = append(names, l.String())
	}
	return names
}

// pickLines takes the packages' names, and those of their commands.
func pickLines(names []string) (picked []migrations.Line, _ error) {
	for _, name := range names {
		i := slices.Index(lineNames(), strings.TrimSuffix(strings.ToLower(name), "s"))
		switch {
		case name == "all":
			return lines, nil
		case i < 0:
			return nil, usage("unknown package: use %s or all", strings.Join(lineNames(), ", "))
		}
		picked = append(picked, lines[i])
	}
	return picked, nil
}

func migrateCommand(t *target) *cobra.Command {
	var named []migrations.Line
	return &cobra.Command{
		Use:   "migrate [PACKAGE...]",
		Short: "Create or upgrade the tables",
		Long: "Create or upgrade the tables of locks, and of the packages that are named (" + strings.Join(lineNames(), ", ") + ", or all).\n" +
			"Those of other packages are upgraded if they exist.",
		Example:   "  dblock migrate --url postgres://admin:secret@db.example.com/app\n  dblock migrate outbox barrier",
		ValidArgs: lineNames(),
		Args: func(_ *cobra.Command, args []string) (err error) {
			named, err = pickLines(args)
			return err
		},
		RunE: t.with(true, func(cmd *cobra.Command, store *dblock.Store, _ []string) error {
			// A store opens even if it cannot build the newest indexes. This says why it could not.
			h := host.Of(store)
			if err := h.Upgrade(cmd.Context()); err != nil {
				return err
			}
			for _, l := range lines {
				line := migrate.Handle(l).Line()
				if _, err := line.Level(cmd.Context(), h.DB()); errors.Is(err, dblock.ErrSchema) && !slices.ContainsFunc(named, func(n migrations.Line) bool { return n.String() == line.Name }) {
					continue
				}
				if err := h.Migrate(cmd.Context(), line); err != nil {
					return err
				}
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "The tables are up to date.")
			return err
		}),
	}
}

var dialects = map[string]dialect.Dialect{
	"sqlite": dialect.SQLite, "postgres": dialect.Postgres, "postgresql": dialect.Postgres, "mysql": dialect.MySQL, "mariadb": dialect.MySQL,
}

func schemaCommand(t *target) *cobra.Command {
	return &cobra.Command{
		Use:     "schema DIALECT [PACKAGE...]",
		Long:    "Print the SQL that creates the tables of locks, and of the packages that are named (" + strings.Join(lineNames(), ", ") + ", or all).",
		Short:   "Print the SQL that creates the tables, with no connection",
		Example: "  dblock schema postgres > dblock.sql\n  dblock schema mysql outbox --prefix ops.dblock_",
		Args:    cobra.MinimumNArgs(1), ValidArgs: slices.Sorted(maps.Keys(dialects)),
		RunE: func(cmd *cobra.Command, args []string) error {
			d, known := dialects[strings.ToLower(args[0])]
			if !known {
				return usage("unknown dialect: use sqlite, postgres, mysql or mariadb")
			}
			named, err := pickLines(args[1:])
			if err != nil {
				return err
			}
			script, err := migrations.SQL(d, t.prefix)
			for i := 0; i < len(named) && err == nil; i++ {
				var more string
				more, err = named[i].SQL(d, t.prefix)
				script += "\n" + more
			}
			if err == nil {
				_, err = fmt.Fprint(cmd.OutOrStdout(), script)
			}
			return failure(err)
		},
	}
}
