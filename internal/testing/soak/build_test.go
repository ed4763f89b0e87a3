//go:build linux

package soak

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const moduleRoot = "../../.."

// editedSource has the new text of each file that has been edited, by its absolute path.
type editedSource map[string]string

// applyEdits makes the edits in memory. Its error lists every edit that does not apply.
func applyEdits(edits []edit) (editedSource, error) {
	source := editedSource{}
	var failures []error
	for _, e := range edits {
		if err := source.apply(e); err != nil {
			failures = append(failures, err)
		}
	}
	return source, errors.Join(failures...)
}

func (s editedSource) apply(e edit) error {
	path, err := filepath.Abs(filepath.Join(moduleRoot, e.file))
	if err != nil {
		return err
	}

	text, alreadyEdited := s[path]
	if !alreadyEdited {
		onDisk, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("%s must have %q exactly once: %w", e.file, e.old, err)
		}
		text = string(onDisk)
	}

	matches := strings.Count(text, e.old)
	if matches != 1 {
		return fmt.Errorf("%s must have %q exactly once, but has it %d times", e.file, e.old, matches)
	}
	s[path] = strings.Replace(text, e.old, e.new, 1)
	return nil
}

// mustApplyEdits fails the test unless every edit applies.
func mustApplyEdits(t *testing.T, edits []edit) editedSource {
	t.Helper()
	source, err := applyEdits(edits)
	if err != nil {
		t.Fatalf("an edit of the soak's no longer applies, so the soak would not test what it says (see edits_test.go):\n%v", err)
	}
	return source
}

// writeOverlay stores the edited files in a temporary folder, and returns a file for the -overlay flag of "go build".
func (s editedSource) writeOverlay(t *testing.T) string {
	dir := t.TempDir()
	copies := map[string]string{}
	for path, text := range s {
		copyPath := filepath.Join(dir, strconv.Itoa(len(copies)))
		require.NoError(t, os.WriteFile(copyPath, []byte(text), 0o600))
		copies[path] = copyPath
	}

	overlay, err := json.Marshal(struct{ Replace map[string]string }{copies})
	require.NoError(t, err)
	overlayPath := filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(overlayPath, overlay, 0o600))
	return overlayPath
}

// buildWorker compiles the worker with these edits and the short timers, and returns the program's path.
func buildWorker(t *testing.T, edits ...edit) string {
	overlay := mustApplyEdits(t, slices.Concat(edits, shortTimers)).writeOverlay(t)
	program := filepath.Join(t.TempDir(), "worker")
	output, err := exec.CommandContext(t.Context(), "go", "build", "-overlay", overlay, "-o", program, "./worker").CombinedOutput()
	require.NoError(t, err, string(output))
	return program
}

// TestEveryEditStillApplies reports all of the edits that have lost their place. It needs no database and no compiler,
// so it is part of the quick run, whichever engines are asked for.
func TestEveryEditStillApplies(t *testing.T) {
	t.Run("the short timers", func(t *testing.T) { mustApplyEdits(t, shortTimers) })
	_, timersErr := applyEdits(shortTimers)

	for _, broken := range deliberateBreaks {
		t.Run(broken.name, func(t *testing.T) {
			// A build makes both sets of edits. A timer that has lost its place is reported above, and not again for each break.
			edits := broken.edits
			if timersErr == nil {
				edits = slices.Concat(edits, shortTimers)
			}
			mustApplyEdits(t, edits)
		})
	}
}

func TestTheEditOfRecoveryStillApplies(t *testing.T) {
	mustApplyEdits(t, breaksIn(ofRetention)[0].edits)
}
