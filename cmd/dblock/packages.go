package main

import (
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/migrations"
)

// packageNames returns the names of the opt-in packages that have tables, as "migrate" and "schema" take them.
func packageNames() []string {
	var names []string
	for _, set := range admin.OptInPackages() {
		names = append(names, set.String())
	}
	return names
}

// packageList returns those names for a help text or an error.
func packageList() string { return strings.Join(packageNames(), ", ") }

// parsePackages returns the migration sets of the packages that args name, or of every package if one of args is "all".
// A name may end in "s", since the commands for some packages do: "sagas" and "webhooks".
func parsePackages(args []string) ([]migrations.Line, error) {
	all := admin.OptInPackages()
	var named []migrations.Line
	for _, arg := range args {
		if arg == "all" {
			return all, nil
		}
		name := strings.TrimSuffix(strings.ToLower(arg), "s")
		i := slices.Index(packageNames(), name)
		if i < 0 {
			return nil, usageErrorf("unknown package: use %s or all", packageList())
		}
		named = append(named, all[i])
	}
	return named, nil
}
