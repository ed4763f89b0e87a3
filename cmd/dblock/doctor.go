package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/internal/sqldb"
)

func newDoctorCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the database's set-up",
		Long: `Check the database's set-up, and change nothing. The exit code is 1 if it is unsafe.

It sees the settings of its own connection, so give it the application's address.`,
		Example:           "  dblock doctor\n  dblock doctor --json",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonObjectUsage)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withExitCode(runDoctor(cmd.Context(), db, out))
	}
	return cmd
}

func runDoctor(ctx context.Context, db *database, out *printer) error {
	prefix, err := sqldb.ParsePrefix(db.prefix)
	if err != nil {
		return err
	}
	pool, err := db.address().connect(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = pool.Close() }()

	diagnosis, err := admin.Diagnose(ctx, pool, prefix)
	if err != nil {
		return err
	}
	if err := out.print(report{table: diagnosisTable(diagnosis), json: diagnosisAsJSON(diagnosis)}); err != nil {
		return err
	}

	if !diagnosis.Safe() {
		return exitError{code: exitFailure}
	}
	return nil
}

func diagnosisTable(diagnosis admin.Diagnosis) [][]string {
	table := [][]string{
		{"engine:", diagnosis.Engine},
		{"schema:", diagnosis.Schema},
		{"migrations:", fmt.Sprintf("%d of %d", diagnosis.Level, diagnosis.LatestLevel)},
	}
	for _, pkg := range diagnosis.Packages {
		table = append(table, []string{"  " + pkg.Name + ":", fmt.Sprintf("%d of %d", pkg.Level, pkg.LatestLevel)})
	}

	for _, warning := range diagnosis.Warnings {
		label := "warning:"
		if warning.Unsafe {
			label = "UNSAFE:"
		}
		table = append(table, []string{label, warning.Finding}, []string{"  cure:", warning.Cure})
	}
	if len(diagnosis.Warnings) == 0 {
		table = append(table, []string{"warnings:", "none"})
	}
	return table
}

type diagnosisJSON struct {
	Engine      string             `json:"engine"`
	Schema      string             `json:"schema"`
	Level       int64              `json:"level"`
	LatestLevel int64              `json:"latest_level"`
	Packages    []packageLevelJSON `json:"packages"`
	Safe        bool               `json:"safe"`
	Warnings    []warningJSON      `json:"warnings"`
}

// packageLevelJSON has the fields of admin.PackageLevel.
type packageLevelJSON struct {
	Name        string `json:"name"`
	Level       int64  `json:"level"`
	LatestLevel int64  `json:"latest_level"`
}

// warningJSON has the fields of admin.Warning.
type warningJSON struct {
	Finding string `json:"finding"`
	Cure    string `json:"cure"`
	Unsafe  bool   `json:"unsafe"`
}

func diagnosisAsJSON(diagnosis admin.Diagnosis) diagnosisJSON {
	value := diagnosisJSON{
		Engine:      diagnosis.Engine,
		Schema:      diagnosis.Schema,
		Level:       diagnosis.Level,
		LatestLevel: diagnosis.LatestLevel,
		Packages:    []packageLevelJSON{},
		Safe:        diagnosis.Safe(),
		Warnings:    []warningJSON{},
	}
	for _, pkg := range diagnosis.Packages {
		value.Packages = append(value.Packages, packageLevelJSON(pkg))
	}
	for _, warning := range diagnosis.Warnings {
		value.Warnings = append(value.Warnings, warningJSON(warning))
	}
	return value
}
