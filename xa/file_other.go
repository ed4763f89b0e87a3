//go:build !unix

package xa

import "os"

// fileNumber returns "", since on this system a file is known only by its path.
func fileNumber(os.FileInfo) string { return "" }
