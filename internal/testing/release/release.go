// Package release gives tests the source of dblock's last release, so that they can check today's code against it.
// Its own tests run a mixed fleet: processes built on the release and on today's code, which share one database.
//
// release.zip is "git archive" of that commit, less its tests, rigs and docs. It is
// checked in so that the tests also run where there is no history.
package release

import (
	"archive/zip"
	"bytes"
	_ "embed" // for the archive
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

//go:embed release.zip
var archive []byte

func openArchive(t testing.TB) *zip.Reader {
	t.Helper()
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	require.NoError(t, err)
	return files
}

// Unpack returns a new folder that has the release's module in it.
func Unpack(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, openArchive(t)))
	return dir
}
