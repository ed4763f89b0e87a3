package repo

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// root is the module's folder.
const root = "../../.."

// A snippet that occurs in the code is compiled, and so cannot go stale. White space is ignored.
func TestEveryGoSnippetInTheDocsIsFromTheCode(t *testing.T) {
	code := collapseSpace(readAll(t, ".go"))
	snippets := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(readAll(t, ".md"), -1)
	require.NotEmpty(t, snippets)
	for _, snippet := range snippets {
		require.True(t, strings.Contains(code, collapseSpace(snippet[1])), snippet[1])
	}
}

// readAll returns the text of every file in the repository that has the extension.
func readAll(t *testing.T, extension string) string {
	var all strings.Builder
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != extension {
			return err
		}
		text, err := os.ReadFile(path)
		all.Write(text)
		return err
	}))
	return all.String()
}

func collapseSpace(text string) string { return strings.Join(strings.Fields(text), " ") }
