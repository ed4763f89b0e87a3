package release

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const moduleRoot = "../../.."

func readFile(t *testing.T, files fs.FS, name string) string {
	t.Helper()
	content, err := fs.ReadFile(files, name)
	require.NoError(t, err)
	return string(content)
}

func TestTheArchiveIsTheReleasedCommit(t *testing.T) {
	const commit = "07eda51"
	git := exec.CommandContext(t.Context(), "git", "archive", "--format=zip", commit)
	git.Dir = moduleRoot
	output, err := git.Output()
	if err != nil {
		t.Skipf("this checkout does not have %s: %v", commit, err)
	}
	fromGit, err := zip.NewReader(bytes.NewReader(output), int64(len(output)))
	require.NoError(t, err)

	stored := openArchive(t)
	require.Equal(t, fromGit.Comment, stored.Comment, "git notes the commit there")
	for _, file := range stored.File {
		if !file.Mode().IsDir() {
			require.Equal(t, readFile(t, fromGit, file.Name), readFile(t, stored, file.Name), file.Name)
		}
	}
}

func TestNoReleasedMigrationWasEdited(t *testing.T) {
	released := openArchive(t)
	ofStore, err := fs.Glob(released, "migrations/*/0*.sql")
	require.NoError(t, err)
	ofPackages, err := fs.Glob(released, "migrations/*/*/0*.sql")
	require.NoError(t, err)
	names := slices.Concat(ofStore, ofPackages)
	require.Len(t, names, 24)

	today := os.DirFS(moduleRoot)
	for _, name := range names {
		require.Equal(t, readFile(t, released, name), readFile(t, today, name), name)
	}
}
