package connect_test

import (
	"net"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func eachServer(t *testing.T, test func(*testing.T, testdb.Engine)) {
	testdb.Each(t, func(t *testing.T, engine testdb.Engine) {
		if engine != testdb.SQLite {
			test(t, engine)
		}
	})
}

// postgresForms and mysqlForms are ways to write one address. formFiller says what their placeholders stand for.
var postgresForms = []string{
	"host={host} port={port} user={user} password='{raw}' dbname={db}",
	"sslmode=disable dbname = {db} hostaddr={host} port={port} user={user} password={raw} " +
		"keepalives=1 gssencmode=disable pool_max_conns=4",
	"jdbc:postgresql://{host}:{port}/{db}?user={user}&password={escaped}" +
		"&ssl=false&ApplicationName=a+b&currentSchema=public&prepareThreshold=0&socketTimeout=30",
	"postgresql+psycopg2://{url}",
	"postgresql+asyncpg://{url}?ssl=prefer",
	"postgis://{url}?pool=5&encoding=unicode&prepared_statements=false",
	"postgres://{url}?pool_max_conns=4&pool_min_conns=1&pool_max_conn_lifetime=1h",
	"postgresql://{url}?schema=public&connection_limit=5&pool_timeout=10&connect_timeout=5",
	"postgres://{url}?pgbouncer=true&schema=public&supa=base-pooler.x",
	"postgresql://{url}?serverVersion=16&charset=utf8",
}

var mysqlForms = []string{
	"{user}:{raw}@tcp({host}:{port})/{db}",
	"{user}:{raw}@({host}:{port})/{db}?charset=utf8mb4,utf8&parseTime=True&loc=Europe%2FParis",
	"mysql://{user}:{escaped}@tcp({host}:{port})/{db}?multiStatements=true",
	"mysql://{url}?charset=utf8mb4,utf8",
	"jdbc:mysql://{host}:{port}/{db}?user={user}&password={escaped}" +
		"&useSSL=false&serverTimezone=UTC&allowPublicKeyRetrieval=true&characterEncoding=UTF-8",
	"jdbc:mariadb://{url}",
	"mysql+pymysql://{url}?charset=utf8mb4",
	"mariadb+mariadbconnector://{url}",
	"mysql2://{url}?reconnect=true&encoding=utf8mb4&pool=5",
	"trilogy://{url}",
	"mysql://{url}?connection_limit=5&connect_timeout=5&ssl-mode=PREFERRED",
}

// formFiller returns a replacer that points a form at a database, as a new user who may not create tables.
func formFiller(t *testing.T, database testdb.Database) *strings.Replacer {
	user, limited := database.WithoutDDL(t)
	parsed, err := url.Parse(limited.URL)
	require.NoError(t, err)
	password, _ := parsed.User.Password()
	host, port, _ := net.SplitHostPort(database.Address())

	return strings.NewReplacer(
		"{host}", host,
		"{port}", port,
		"{db}", database.Name(),
		"{user}", user,
		"{raw}", password,
		"{escaped}", url.QueryEscape(password),
		"{url}", parsed.User.String()+"@"+parsed.Host+parsed.Path,
	)
}

func TestEveryFormReachesTheSameLock(t *testing.T) {
	eachServer(t, func(t *testing.T, engine testdb.Engine) {
		database := engine.New(t)
		store, err := dblock.New(t.Context(), database.Open(t))
		require.NoError(t, err)
		defer store.Close()
		_, err = store.Acquire(t.Context(), "x")
		require.NoError(t, err)

		fill := formFiller(t, database)
		forms := mysqlForms
		if engine == testdb.Postgres {
			forms = postgresForms
		}
		for _, form := range forms {
			t.Run(form, func(t *testing.T) {
				other, err := dblock.New(t.Context(), testdb.Database{URL: fill.Replace(form)}.Open(t))
				require.NoError(t, err)
				defer other.Close()
				_, err = other.TryAcquire(t.Context(), "x")
				require.ErrorIs(t, err, dblock.ErrHeld)
			})
		}

		require.Equal(t, 3, database.With("pool_max_conns", "3").Open(t).Stats().MaxOpenConnections)
		_, err = connect.Open(t.Context(), database.With("no_such_setting", "1").URL)
		require.ErrorContains(t, err, "no_such_setting")
	})
}

func TestASchemaIsNeverDropped(t *testing.T) {
	database := testdb.Postgres.New(t)
	require.NoError(t, database.Exec(`CREATE SCHEMA "Shop"`))
	for _, with := range []testdb.Database{database.With("schema", "Shop"), database.With("currentSchema", `"Shop",public`)} {
		var schema string
		require.NoError(t, with.Open(t).QueryRowContext(t.Context(), "SELECT current_schema()").Scan(&schema))
		require.Equal(t, "Shop", schema)
	}
	_, err := connect.Open(t.Context(), database.With("schema", "Shop").With("pgbouncer", "true").URL)
	require.ErrorContains(t, err, "search_path")
}
