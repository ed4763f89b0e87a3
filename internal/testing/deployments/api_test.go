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
	loaded, err := packages.Load(&packages.Config{Context: t.Context(), Dir: dir, Mode: packages.NeedName | packages.NeedTypes}, "./...")
	require.NoError(t, err)
	module := &apidiff.Module{Path: "github.com/dblock/dblock"}
	for _, p := range loaded {
		require.Empty(t, p.Errors)
		if p.Name != "main" && !strings.Contains(p.PkgPath, "/internal/") {
			module.Packages = append(module.Packages, p.Types)
		}
	}
	return module
}

func TestProgramsWrittenForTheReleaseStillCompile(t *testing.T) {
	released := publicAPI(t, release.Unpack(t))
	require.Len(t, released.Packages, 15)
	var breaks strings.Builder
	require.NoError(t, apidiff.ModuleChanges(released, publicAPI(t, "../../..")).TextIncompatible(&breaks, false))
	require.Empty(t, breaks.String())
}
