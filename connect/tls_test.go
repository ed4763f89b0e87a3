package connect_test

import (
	"maps"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// The tables in this file map an address to a text that the outcome of connecting must contain. In an address, {right} is
// the server under the name on its certificate, and {wrong} is the same server under another name. {ca} is the authority
// that signed the certificate, and {other} is one that did not.
const (
	encrypted = "connected with [TLS"
	plain     = "connected with []"
	badName   = "certificate for 127.0.0.1"
	badCA     = "unknown authority"
)

func TestTLSAndSockets(t *testing.T) {
	eachServer(t, func(t *testing.T, engine testdb.Engine) {
		server := engine.Secured(t)
		fill := strings.NewReplacer(
			"{right}", "localhost:"+server.Port,
			"{wrong}", server.Address(),
			"{port}", server.Port,
			"{socket}", server.Socket,
			"{ca}", server.CA,
			"{other}", server.OtherCA,
			"{cert}", server.ClientCert,
			"{key}", server.ClientKey,
		)

		var want map[string]string
		if engine == testdb.Postgres {
			require.NoError(t, server.Exec("CREATE USER client"))
			want = postgresOutcomes(server.Socket)
		} else {
			require.NoError(t, server.Exec("CREATE USER client REQUIRE X509", "GRANT SELECT ON app.* TO client"))
			want = mysqlOutcomes()
		}
		for address, outcome := range want {
			assert.Contains(t, tryToConnect(t, engine, fill.Replace(address)), outcome, address)
		}
	})
}

// tryToConnect returns the error of connecting to an address, or else says which version of TLS the connection has.
func tryToConnect(t *testing.T, engine testdb.Engine, address string) string {
	db, err := connect.Open(t.Context(), address)
	if err != nil {
		return err.Error()
	}
	defer db.Close()

	query := "SHOW SESSION STATUS LIKE 'Ssl_version'"
	if engine == testdb.Postgres {
		query = "SELECT '', coalesce(version, '') FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
	}
	var name, version string
	require.NoError(t, db.QueryRowContext(t.Context(), query).Scan(&name, &version))
	return "connected with [" + version + "]"
}

// commonOutcomes has the parameters that mean the same on both servers. right and wrong are URLs that end in "?".
func commonOutcomes(right, wrong string) map[string]string {
	want := map[string]string{
		right + "ssl-mode=DISABLED":                          plain,
		right + "useSSL=false&verifyServerCertificate=false": plain,
		wrong + "ssl-mode=PREFERRED":                         encrypted,
	}
	for _, params := range unverified {
		want[wrong+params] = encrypted
	}
	for _, params := range verifyCA {
		want[wrong+params+"{ca}"] = encrypted
		want[right+params+"{other}"] = badCA
	}
	for _, params := range verifyHost {
		want[right+params+"{ca}"] = encrypted
		want[wrong+params+"{ca}"] = badName
		want[right+params+"{other}"] = badCA
	}
	for _, params := range verifyBySystemCA {
		want[right+params] = badCA
	}
	return want
}

func postgresOutcomes(socket string) map[string]string {
	const keywords = "port={port} user=postgres sslmode=verify-full sslrootcert={ca} "
	const nonValidating = "&sslfactory=org.postgresql.ssl.NonValidatingFactory"

	want := commonOutcomes("postgres://postgres@{right}/postgres?", "postgres://postgres@{wrong}/postgres?")
	maps.Copy(want, map[string]string{
		keywords + "host=localhost":                    encrypted,
		keywords + "host=127.0.0.1":                    badName,
		keywords + "host=localhost hostaddr=127.0.0.1": encrypted,

		"jdbc:postgresql://{right}/postgres?user=postgres&ssl=true":                 badCA,
		"jdbc:postgresql://{wrong}/postgres?user=postgres&ssl=true" + nonValidating: encrypted,

		"postgres://client@{right}/postgres?ssl-ca={ca}&ssl-cert={cert}&ssl-key={key}": encrypted,
		"postgres://client@{right}/postgres?ssl-ca={ca}":                               "client certificate",

		"host={socket} port={port} user=postgres":                            plain,
		"postgresql+psycopg2://postgres@/postgres?host={socket}&port={port}": plain,
		"postgres://postgres@" + url.PathEscape(socket) + ":{port}/postgres": plain,
	})
	return want
}

func mysqlOutcomes() map[string]string {
	const right = "mysql://root@{right}/app?"

	want := commonOutcomes(right, "mysql://root@{wrong}/app?")
	maps.Copy(want, map[string]string{
		"root@tcp({right})/app?tls=true&ssl-ca={ca}":         encrypted,
		"mysql://root@tcp({wrong})/app?tls=true&ssl-ca={ca}": badName,
		"jdbc:mysql://{wrong}/app?user=root":                 encrypted,

		"mysql://client@{right}/app?ssl-ca={ca}&ssl-cert={cert}&ssl-key={key}": encrypted,
		"mysql://client@{right}/app?ssl-ca={ca}":                               "Access denied",

		"root@unix({socket})/app":                                           plain,
		"mysql://root@unix({socket})/app":                                   plain,
		"root@unix({socket})/app?ssl-mode=REQUIRED":                         encrypted,
		right + "socket={socket}&ssl-ca={ca}":                               encrypted,
		"mysql+pymysql://root@127.0.0.1:{port}/app?unix_socket={socket}/no": "dial unix",
	})
	return want
}

// Both servers take every client's spelling. The parameters in verifyCA and verifyHost need the CA's path after them.
var (
	unverified = []string{
		"ssl-mode=REQUIRED",
		"ssl_mode=required",
		"sslMode=REQUIRED",
		"sslmode=require",
		"sslmode=no-verify",
		"ssl=true",
		"ssl=1",
		"useSSL=true",
		"requireSSL=true",
		"tls=skip-verify",
		"sslaccept=accept_invalid_certs",
		"useSSL=false&sslMode=REQUIRED",
		"tls=preferred&ssl-mode=REQUIRED",
	}
	verifyCA = []string{
		"ssl-mode=VERIFY_CA&ssl-ca=",
		"sslmode=verify-ca&sslrootcert=",
		"ssl-mode=REQUIRED&ssl-ca=",
		"verifyServerCertificate=true&serverSslCert=",
		"ssl_check_hostname=false&ssl_ca=",
	}
	verifyHost = []string{
		"ssl-mode=VERIFY_IDENTITY&ssl-ca=",
		"sslmode=verify-full&sslrootcert=",
		"tls=true&ssl-ca=",
		"sslaccept=strict&sslcert=",
		"ssl_verify_identity=true&ssl_ca=",
		"ssl-ca=",
	}
	verifyBySystemCA = []string{
		"tls=true",
		"sslaccept=strict",
		`ssl={"rejectUnauthorized":true}`,
		"sslmode=verify-full",
		"sslrootcert=system",
	}
)

func TestAServerWithoutTLSIsRefused(t *testing.T) {
	for engine, disableTLS := range map[testdb.Engine]string{testdb.Postgres: "--ssl=off", testdb.MariaDB: "--skip-ssl"} {
		t.Run(string(engine), func(t *testing.T) {
			engine.Need(t)
			_, database := engine.Private(t, disableTLS)
			base, _, _ := strings.Cut(database.URL, "?")
			for _, params := range unverified {
				_, err := connect.Open(t.Context(), base+"?"+params)
				assert.ErrorContains(t, err, "TLS", params)
			}
			require.NoError(t, testdb.Database{URL: base + "?ssl-mode=PREFERRED"}.Exec())
		})
	}
}
