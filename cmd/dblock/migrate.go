package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/migrate"
	"github.com/dblock/dblock/migrations"
)

func newMigrateCommand(db *database) *cobra.Command {
	return &cobra.Command{
		Use:   "migrate [PACKAGE...]",
		Short: "Create or upgrade the tables",
		Long: "Create or upgrade the tables of locks, and of the packages that are named (" + packageList() + ", or all).\n" +
			"Those of other packages are upgraded if they exist.",
		Example:   "  dblock migrate --url postgres://admin:secret@db.example.com/app\n  dblock migrate outbox barrier",
		ValidArgs: packageNames(),
		Args:      cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			named, err := parsePackages(args)
			if err != nil {
				return err
			}
			store, closeStore, err := db.openStore(cmd.Context())
			if err != nil {
				return err
			}
			defer closeStore()

			if err := migrateTables(cmd.Context(), store, named); err != nil {
				return withExitCode(withSchemaHint(err))
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "The tables are up to date.")
			return withExitCode(err)
		},
	}
}

// migrateTables brings up to date the store's own tables, those of the named packages, and any others that exist.
func migrateTables(ctx context.Context, store *dblock.Store, named []migrations.Line) error {
	// A store opens even if it cannot build the newest indexes. Upgrade tries again, and says why it cannot.
	storeHost := host.Of(store)
	if err := storeHost.Upgrade(ctx); err != nil {
		return err
	}

	for _, optIn := range admin.OptInPackages() {
		set := migrate.Handle(optIn).Set()
		_, err := set.AppliedVersion(ctx, storeHost.DB()) // Migrate reports any error but that of missing tables.
		hasNoTables := errors.Is(err, dblock.ErrSchema)
		isNamed := slices.ContainsFunc(named, func(other migrations.Line) bool { return other.String() == set.Name })
		if hasNoTables && !isNamed {
			continue
		}
		if err := storeHost.Migrate(ctx, set); err != nil {
			return err
		}
	}
	return nil
}
