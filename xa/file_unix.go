//go:build unix

package xa

import (
	"fmt"
	"os"
	"syscall"
)

// fileNumber returns a file's device and inode, which do not depend on where it is mounted. It returns "" if they are unknown.
func fileNumber(info os.FileInfo) string {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return ""
	}
	return fmt.Sprint(stat.Dev, " ", stat.Ino)
}
