package testdb

import (
	"fmt"
	"strings"
)

// SlowToClose returns a statement after which MariaDB takes milliseconds, rather than microseconds, to close the connection.
// It frees a session's variables after it has offered the session's prepared branch to others, but before InnoDB has let go of that.
func SlowToClose() string {
	var statement strings.Builder
	statement.WriteString("SET @slow = 0")
	for i := range 100_000 {
		fmt.Fprintf(&statement, ", @v%d = 0", i)
	}
	return statement.String()
}
