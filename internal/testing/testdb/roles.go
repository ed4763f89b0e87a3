package testdb

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
)

// WithoutDDL makes a user who may only read and write the rows of the tables that exist now, and returns the database as that user.
func (d Database) WithoutDDL(t testing.TB) (user string, limited Database) {
	t.Helper()
	const password = "p@ss/w%rd?#"
	user = "app_" + strings.ToLower(rand.Text()[:8])
	create := `CREATE USER ` + user + ` IDENTIFIED BY '` + password + `'`
	drop := `DROP USER ` + user
	if d.Engine == Postgres {
		create = `CREATE USER ` + user + ` PASSWORD '` + password + `'`
		drop = `DROP OWNED BY ` + user + `; ` + drop
	}
	require.NoError(t, d.Exec(create))
	t.Cleanup(func() { require.NoError(t, d.Exec(drop)) })
	for _, table := range d.Tables(t) {
		require.NoError(t, d.Exec(`GRANT SELECT, INSERT, UPDATE, DELETE ON `+table+` TO `+user))
	}
	return user, d.As(user, password)
}

// Tables lists the tables in the database's default schema.
func (d Database) Tables(t testing.TB) (names []string) {
	t.Helper()
	query := `SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() ORDER BY 1`
	switch d.Engine {
	case Postgres:
		query = `SELECT tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1`
	case SQLite:
		query = `SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'sqlite_sequence' ORDER BY 1`
	}
	require.NoError(t, sqlx.NewDb(d.Open(t), "").SelectContext(t.Context(), &names, query))
	return names
}
