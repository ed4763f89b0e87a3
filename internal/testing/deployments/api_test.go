package deployments

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"

	"github.com/dblock/dblock/internal/testing/release"
)

// publicAPI loads the packages that users can import from the module in dir.
func publicAPI(t *testing.T, dir string) *apidiff.Module {
	config := &packages.Config{Context: t.Context(), Dir: dir, Mode: packages.NeedName | packages.NeedTypes}
	loaded, err := packages.Load(config, "./...")
	require.NoError(t, err)

	module := &apidiff.Module{Path: "github.com/dblock/dblock"}
	for _, pkg := range loaded {
		require.Empty(t, pkg.Errors)
		if pkg.Name != "main" && !strings.Contains(pkg.PkgPath, "/internal/") {
			module.Packages = append(module.Packages, pkg.Types)
		}
	}
	return module
}

func TestProgramsWrittenForTheReleaseStillCompile(t *testing.T) {
	released := publicAPI(t, release.Unpack(t))
	require.Len(t, released.Packages, 15)
	today := publicAPI(t, "../../..")

	var incompatible strings.Builder
	require.NoError(t, apidiff.ModuleChanges(released, today).TextIncompatible(&incompatible, false))
	require.Empty(t, incompatible.String())
}
