package repo

import (
	"cmp"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/dblock/dblock"

// The first table in docs/architecture.md has the packages in layers. A package may import only from the rows below its own.
func TestImportsRunOneWay(t *testing.T) {
	layers := documentedLayers(t)
	unseen := maps.Clone(layers)
	layerOf := func(importPath string) int {
		name := documentedName(importPath)
		require.Contains(t, layers, name, "the page does not have this package")
		delete(unseen, name)
		return layers[name]
	}

	const format = `{{.ImportPath}} {{join .Imports " "}}`
	list, err := exec.CommandContext(t.Context(), "go", "list", "-f", format, module+"/...").Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(list)) {
		paths := strings.Fields(line)
		importer := paths[0]
		if strings.Contains(importer, "/internal/testing/") || strings.Contains(importer, "/examples") {
			continue
		}

		own := layerOf(importer)
		for _, imported := range paths[1:] {
			if strings.HasPrefix(imported, module) {
				require.Less(t, own, layerOf(imported), "%s imports %s", importer, imported)
			}
		}
	}
	require.Empty(t, unseen, "the page has packages that do not exist")
}

// documentedLayers returns the row of the table in which each package is named.
func documentedLayers(t *testing.T) map[string]int {
	page, err := os.ReadFile(root + "/docs/architecture.md")
	require.NoError(t, err)
	firstTable := regexp.MustCompile(`(?m)(^\|.*\n)+`).FindString(string(page))
	firstCells := regexp.MustCompile(`(?m)^\| (.*?) \|`).FindAllStringSubmatch(firstTable, -1)

	const headerRows = 2
	layers := map[string]int{}
	for row, cell := range firstCells[headerRows:] {
		for name := range strings.SplitSeq(strings.ReplaceAll(cell[1], "`", ""), ", ") {
			layers[name] = row
		}
	}
	return layers
}

// documentedName returns what the table calls a package.
func documentedName(importPath string) string {
	name := strings.TrimPrefix(strings.TrimPrefix(importPath, module), "/")
	if strings.HasPrefix(name, "contrib/") {
		return "contrib/…"
	}
	return cmp.Or(name, "the root")
}
