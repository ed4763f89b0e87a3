package connect_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestMain(m *testing.M) {
	defer testdb.StopShared()
	m.Run()
}

// cancelledContext returns a context with which nothing is dialled, wherever an address points.
func cancelledContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func TestSQLitePathsAndSettings(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for url, file := range map[string]string{
		"sqlite:a.db":                      "a.db",
		"sqlite://b.db":                    "b.db",
		" SQLite:" + dir + "/c 100%#.db\n": "c 100%#.db",
		"sqlite://" + dir + "/d.db?_pragma=foreign_keys(1)": "d.db",
		"sqlite:e%20.db":          "e%20.db",
		"sqlite:file:f":           "file:f",
		"sqlite:g@tcp(h)":         "g@tcp(h)",
		"sqlite:///" + dir + "/h": "h",
	} {
		db, err := connect.Open(t.Context(), url)
		require.NoError(t, err)
		var settings string
		require.NoError(t, db.QueryRowContext(t.Context(), `SELECT journal_mode || synchronous || ' ' || timeout
			FROM pragma_journal_mode, pragma_synchronous, pragma_busy_timeout`).Scan(&settings))
		require.Equal(t, "wal2 5000", settings)
		require.NoError(t, db.Close())
		require.FileExists(t, filepath.Join(dir, file))
	}

	db, err := connect.Open(t.Context(), "sqlite::memory:")
	require.NoError(t, err)
	defer db.Close()
	store, err := dblock.New(t.Context(), db)
	require.NoError(t, err)
	require.NoError(t, store.Close())
	require.NoFileExists(t, ":memory:")
}

func TestOtherToolsSQLiteAddresses(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	const name = "a b.db"
	for _, url := range []string{
		name,
		"./" + name,
		dir + "/" + name,
		name + "?_pragma=foreign_keys(1)",
		"file:a%20b.db",
		"file:./a b.db?connection_limit=1",
		"file:" + dir + "/a%20b.db",
		"file://" + dir + "/a%20b.db#x",
		"file://localhost" + dir + "/a%20b.db",
		"sqlite3:" + name + "?pool=5&timeout=5000",
		"sqlite3://" + name,
		"sqlite3://" + dir + "/" + name,
		"jdbc:sqlite:" + name,
		"jdbc:sqlite:" + dir + "/" + name,
		"jdbc:sqlite:file:a%20b.db",
		"sqlite+pysqlite:///" + name,
		"sqlite+aiosqlite:///" + dir + "/" + name,
		"sqlite+pysqlite:///file:a%20b.db?uri=true",
	} {
		db, err := connect.Open(t.Context(), url)
		require.NoError(t, err, url)
		var journal string
		require.NoError(t, db.QueryRowContext(t.Context(), `PRAGMA journal_mode`).Scan(&journal))
		require.Equal(t, "wal", journal)
		require.NoError(t, db.Close())
		require.NoError(t, os.Remove(name), url)
	}

	// With no extension, it takes a "./" to make the file.
	_, err := connect.Open(t.Context(), dir+"/locks")
	require.ErrorIs(t, err, dblock.ErrInvalid)
	for _, url := range []string{"./locks", "locks", dir + "/locks"} {
		require.NoError(t, testdb.Database{URL: url}.Exec(), url)
	}
}

func TestAMistypedAddressIsNoSQLiteFile(t *testing.T) {
	for _, url := range []string{
		"postgres:/host/db",
		"postgres:host/app.db",
		"postgres//host/db",
		"postgress://host/db",
		"mysql:app.db",
		"mysql:/u:p@tcp(host)/db",
		"://host/app.db",
		"localhost:5432/app",
		"localhost:5432",
		"db.example.com",
		"db.example.com/app",
		"//host/app.db",
		"u:p@host/app.db",
		"u@prod.db",
		"prod.db?sslmode=require",
		"$DATABASE_URL",
		"${DIR}/locks.db",
		"./$NAME.db",
		"%DB%.db",
		"{{ url }}",
		"<path>.db",
		"~/locks.db",
		`"locks.db"`,
		"'sqlite:locks.db'",
		"locks",
		"postgres",
		"null",
		"/app",
		"/no/such/mysql.sock",
		".",
		":memory",
		"sqllite:locks.db",
		"sqlite3::memory",
		"jdbc:sqlite::resource:a.db",
		"DATABASE_URL=sqlite:locks.db",
		"DATABASE_URL=postgres://host/db?user=u",
		"Data Source=locks.db",
		"sqlite+libsql://prod.db",
		"file://host/a.db",
		"file:",
		"file:a%00.db",
	} {
		_, err := connect.Open(cancelledContext(), url)
		require.ErrorIs(t, err, dblock.ErrInvalid, url)
	}
}

func TestBadURLsNameTheCauseAndHideThePassword(t *testing.T) {
	for url, cause := range map[string]string{
		"":                            "no scheme",
		"password=hunter2":            "no scheme",
		"redis://u:hunter2@127.0.0.1": `"redis"`,
		"root:hunter2@127.0.0.1/db":   "mysql://",
		"sqlite:":                     "no path",
		"mysql://u:hunter2@127.0.0.1": "no database",
		"mysql://u:hunter2@127.0.0.1/db?timeout=soon":          "soon",
		"postgres://u:hunter2@127.0.0.1:port/db":               "port",
		"mysql://u:hunter2%zz@127.0.0.1/db":                    "%25",
		"postgres://u:1/hunter2@127.0.0.1/db":                  "%2F",
		"postgres://u:x@hunter2@127.0.0.1/db":                  "%40",
		"mariadb://u:1#hunter2@127.0.0.1/db":                   "%23",
		"postgresql://u:1?a=hunter2@127.0.0.1/db":              "%3F",
		"mysql://u:hunter2@127.0.0.1/db?strict=true":           "strict",
		"u:hunter2@tcp(127.0.0.1)/db?strict=true":              "strict",
		"u:hunter2@tcp(127.0.0.1)/":                            "no database",
		"jdbc:mysql://a,b/db?password=hunter2":                 "several hosts",
		"jdbc:oracle:thin:u/hunter2@host":                      "://",
		"mysql+ssl://u:hunter2@127.0.0.1/db":                   "mysql+ssl",
		"postgres://u:hunter2@127.0.0.1/db?pool_max_conns=0":   "pool_max_conns",
		"jdbc:mysql://127.0.0.1/db?password=a&timeout=hunter2": "%26",

		// A setting that another has taken in.
		"host=h user= password=hunter2":                 "malformed",
		"host=h;user=u;password=hunter2":                "malformed",
		"Host=h;Password=hunter2":                       "no scheme",
		"host=h password= sslmode=require":              "quotes",
		"host=u:hunter2@h":                              "malformed",
		"dbname=postgres://u:hunter2@h/db":              "malformed",
		"jdbc:postgresql://h/db;password=hunter2":       "malformed",
		"jdbc:mysql://h/db&password=hunter2":            "malformed",
		"postgres://h/db?schema=public?sslmode=require": "malformed",
		"mysql://h/db?charset=utf8?tls=true":            "malformed",
		"mysql://h/db?a=#&tls=true":                     "malformed",

		// TLS that cannot be given.
		"mysql://h/db?ssl-mode=REQUIERD":                       "ssl-mode",
		"mysql://h/db?useSSL":                                  "useSSL",
		"mysql://h/db?ssl-crl=x":                               "ssl-crl",
		"mysql://h/db?ssl-ca=/no/file":                         "ssl-ca",
		"jdbc:mysql://h/db?trustCertificateKeyStoreUrl=file:x": "trustCertificateKeyStoreUrl",
		"mysql://h/db?tls=false&ssl-ca=x":                      "ssl-ca",
		"mysql://h/db?sslkey=x":                                "sslcert",
		"postgres://h/db?sslmode=yes-please":                   "sslmode",
		"postgres://h/db?sslidentity=x&sslpassword=hunter2":    "sslidentity",
		"postgres://h/db?sslrootcert=/no/file":                 "sslrootcert",
		"host=h ssl=true":                                      `"ssl"`,
		"host=h gssencmode=require":                            "gssencmode",
		"host=/no/folder sslmode=require":                      "sslmode",
		"postgres:///db?host=/no/folder&ssl-mode=REQUIRED":     "TLS",
	} {
		_, err := connect.Open(cancelledContext(), url)
		require.ErrorIs(t, err, dblock.ErrInvalid, url)
		require.ErrorContains(t, err, cause, url)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestNothingListens(t *testing.T) {
	address, err := testdb.FreeAddress()
	require.NoError(t, err)
	for _, scheme := range []string{"postgres", "postgresql", "mysql", "mariadb"} {
		_, err := connect.Open(t.Context(), scheme+"://u:hunter2@"+address+"/db")
		require.ErrorContains(t, err, "refused")
		require.NotErrorIs(t, err, dblock.ErrInvalid)
		require.NotContains(t, err.Error(), "hunter2")
	}
	_, err = connect.Open(t.Context(), "sqlite:"+filepath.Join(t.TempDir(), "no", "folder.db"))
	require.ErrorContains(t, err, "unable to open")
}

func FuzzPasswordsStayOutOfErrors(f *testing.F) {
	seeds := []string{
		"", "@", "/", "%", "?a=", "#", ":", "[", ",", "://", "&", " ", "'", `\`, ";", "@tcp(", ")/", "@/", "@/a?timeout=",
	}
	for _, seed := range seeds {
		f.Add(seed, seed)
		f.Add(seed, "")
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		password := before + "hunter2" + after
		forms := []string{
			"postgres://u:%s@127.0.0.1/db",
			"mysql://u:%s@127.0.0.1/db",
			"postgresql+psycopg2://u:%s@127.0.0.1/db?ssl-mode=REQUIRED",
			"u:%s@tcp(127.0.0.1)/db",
			"u:%s@unix(/no/socket)/db?timeout=soon",
			"u:%s@/db",
			"u:%s@127.0.0.1/db",
			"mysql://u:%s@tcp(127.0.0.1)/db",
			"postgres:/u:%s@127.0.0.1/db",
		}
		// In these forms a separator in the password starts another parameter, and the error for one about TLS shows its name.
		if !regexp.MustCompile(`(?i)ssl|tls|certificate|store|gssenc`).MatchString(password) {
			forms = append(forms,
				"host=127.0.0.1 password=%s",
				"host=127.0.0.1 password='%s' port=x",
				"host=127.0.0.1 user= password=%s",
				"jdbc:postgresql://127.0.0.1/db?user=u&password=%s",
				"jdbc:mysql://127.0.0.1/db?user=u&password=%s",
			)
		}
		for _, form := range forms {
			_, err := connect.Open(cancelledContext(), fmt.Sprintf(form, password))
			require.Error(t, err)
			require.NotContains(t, err.Error(), "hunter2", form)
		}
	})
}
