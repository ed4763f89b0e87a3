package deployments

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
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

	for _, change := range apidiff.ModuleChanges(released, today).Changes {
		assert.True(t, change.Compatible || onlyGainsListOptions(change.Message), change.Message)
	}
}

var changedSignature = regexp.MustCompile(`: changed from (func.*) to (func.*)$`)

// onlyGainsListOptions reports whether a method has only gained a variadic ListOption. Every call of it then still compiles.
func onlyGainsListOptions(message string) bool {
	match := changedSignature.FindStringSubmatch(message)
	return match != nil && regexp.MustCompile(`, \.\.\.\S*ListOption\)`).ReplaceAllString(match[2], ")") == match[1]
}
