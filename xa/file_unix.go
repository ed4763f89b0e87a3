//go:build unix

package xa

import (
	"fmt"
	"os"
	"syscall"
)

// fileNumber returns what identifies a file under whichever path it is mounted, or "" if that is not known.
func fileNumber(info os.FileInfo) string {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return ""
	}
	return fmt.Sprint(stat.Dev, " ", stat.Ino)
}
