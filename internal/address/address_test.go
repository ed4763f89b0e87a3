package address_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/address"
)

// describe returns a SQLite file's path, or a server's user, password, location and database with bars between them.
func describe(parsed address.Address) string {
	switch database := parsed.(type) {
	case address.SQLite:
		return database.Path
	case address.MySQL:
		config := database.Config
		return fmt.Sprintf("%s|%s|%s|%s|%s", config.User, config.Passwd, config.Net, config.Addr, config.DBName)
	case address.Postgres:
		config := database.Config
		return fmt.Sprintf("%s|%s|%s:%d|%s", config.User, config.Password, config.Host, config.Port, config.Database)
	default:
		return ""
	}
}

// These addresses point at default ports and at other machines, so they are only parsed.
// The connect package's tests dial the rest.
func TestWhereAnAddressPoints(t *testing.T) {
	t.Setenv("PGPORT", "")
	for text, want := range map[string]string{
		"sqlite:///x.db":          "/x.db",
		"sqlite://b.db":           "b.db",
		"sqlite:///:memory:":      "/:memory:",
		"sqlite3:///x.db":         "/x.db",
		"sqlite+pysqlite:///x.db": "x.db",

		"mysql://u@/app":              "u||tcp|localhost:3306|app",
		"mysql://u:a+b@[::1]/a%2Fb#c": "u|a+b|tcp|[::1]:3306|a/b",
		"u:p@/app":                    "u|p|tcp|127.0.0.1:3306|app",
		"tcp(h)/app":                  "||tcp|h:3306|app",
		"u@unix/app":                  "u||unix|/tmp/mysql.sock|app",
		"mysql:p@tcp(h)/app":          "mysql|p|tcp|h:3306|app",
		"file:p@tcp(h)/app.db":        "file|p|tcp|h:3306|app.db",
		"u@srv:/a@b?c%@tcp(h:1)/app":  "u@srv|/a@b?c%|tcp|h:1|app",
		"u:p@cloudsql(a:b:c)/app":     "u|p|cloudsql|a:b:c|app",
		"mysql://u@localhost/app?socket=(/run/a.sock)":     "u||unix|/run/a.sock|app",
		"jdbc:mysql://h/app?user=u@srv&password=a@b#c;d+e": "u@srv|a@b#c;d e|tcp|h:3306|app",

		"postgres://u@h/app?password=a+b":                        "u|a+b|h:5432|app",
		"postgres://u@h/app?password=a+b&useSSL=true":            "u|a+b|h:5432|app",
		"jdbc:postgresql://h/app?user=u@srv&password=a@b#c;d+e=": "u@srv|a@b#c;d e=|h:5432|app",
		"host=h user=u password=a@tcp(b)/c dbname=app.db":        "u|a@tcp(b)/c|h:5432|app.db",
		"postgresql://u:p@/app?host=/cloudsql/a:b:c":             "u|p|/cloudsql/a:b:c:5432|app",
	} {
		parsed, err := address.Parse(text)
		require.NoError(t, err, text)
		require.Equal(t, want, describe(parsed), text)
	}
}

// The command line relies on this to add a parameter.
func FuzzAFilesURINamesThatFile(f *testing.F) {
	for _, seed := range []string{"a.db", "/a b/100%#.db?mode=ro", "//a", "file:a", "u:p@tcp(h)/a", ":memory:", "\xff\n."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		file, err := address.Parse("sqlite:" + text)
		if err != nil {
			return
		}
		again, err := address.Parse(file.(address.SQLite).URI())
		require.NoError(t, err)
		require.Equal(t, file, again)
	})
}
