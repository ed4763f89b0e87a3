package release

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheArchiveIsTheReleasedCommit(t *testing.T) {
	const commit = "07eda51"
	git := exec.CommandContext(t.Context(), "git", "archive", "--format=zip", commit)
	git.Dir = "../../.."
	whole, err := git.Output()
	if err != nil {
		t.Skipf("this checkout does not have %s: %v", commit, err)
	}
	history, err := zip.NewReader(bytes.NewReader(whole), int64(len(whole)))
	require.NoError(t, err)
	kept := open(t)
	require.Equal(t, history.Comment, kept.Comment, "git notes the commit there")
	for _, file := range kept.File {
		if !file.Mode().IsDir() {
			want, err := fs.ReadFile(history, file.Name)
			require.NoError(t, err)
			got, err := fs.ReadFile(kept, file.Name)
			require.NoError(t, err)
			require.Equal(t, want, got, file.Name)
		}
	}
}

func TestNoReleasedMigrationWasEdited(t *testing.T) {
	released := open(t)
	names, err := fs.Glob(released, "migrations/*/0*.sql")
	require.NoError(t, err)
	ofPackages, err := fs.Glob(released, "migrations/*/*/0*.sql")
	require.NoError(t, err)
	names = append(names, ofPackages...)
	require.Len(t, names, 24)
	for _, name := range names {
		want, err := fs.ReadFile(released, name)
		require.NoError(t, err)
		got, err := os.ReadFile("../../../" + name)
		require.NoError(t, err)
		require.Equal(t, string(want), string(got), name)
	}
}
