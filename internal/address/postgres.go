package address

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/dblock/dblock/internal/errs"
)

// A Postgres is a database on one or more Postgres servers.
type Postgres struct {
	Config *pgx.ConnConfig
	// PoolSize is 0 if the address does not say.
	PoolSize int
}

var (
	// postgresKeywordsPattern matches libpq's key=value form. It requires a key that says where to connect,
	// because pgx would take any NAME=VALUE, such as a line of a .env file, for a setting of the local server's.
	postgresKeywordsPattern = regexp.MustCompile(`(?s)^(\w+\s*=.*\s)?(host|hostaddr|port|user|dbname|database|service)\s*=`)
	// keywordsRequireTLSPattern matches an address in that form which insists on TLS.
	keywordsRequireTLSPattern = regexp.MustCompile(`\bsslmode\s*=\s*'?(require|verify)`)
)

// postgresSSLModes has libpq's name for each mode.
var postgresSSLModes = map[tlsMode]string{
	tlsOff:        "disable",
	tlsPreferred:  "prefer",
	tlsRequired:   "require",
	tlsVerifyCA:   "verify-ca",
	tlsVerifyHost: "verify-full",
}

// postgresNativeTLSKeys are parameters about TLS that need no translation. pgx uses the first four, and the last is a
// session variable.
var postgresNativeTLSKeys = []string{"sslpassword", "sslsni", "sslnegotiation", "sslcertmode", "ssl_renegotiation_limit"}

var (
	errMalformedKeywords = errs.Invalid("the key=value address is malformed: put spaces between the settings, " +
		"and 'quotes' around a value that is empty or has spaces, and check the port and sslmode")
	errTLSOnSocket = errs.Invalid("Postgres has no TLS on a Unix socket: remove sslmode and its kin, or name a host")
)

// parsePostgresKeywords parses libpq's key=value form.
func parsePostgresKeywords(text string) (Address, error) {
	config, err := parsePgxConfig(text, errMalformedKeywords)
	if err != nil {
		return nil, err
	}
	params := paramsUnknownToPgx(config)

	containsURL := strings.Contains(config.Database+config.User+config.Host, "://")
	if containsURL || containsSetting(config.Password) || containsSetting(params.values()...) {
		return nil, errMalformedKeywords
	}

	hostaddr := params.take("hostaddr")
	if hostaddr != "" {
		config, err = parseKeywordsWithHostaddr(text, hostaddr)
		if err != nil {
			return nil, err
		}
	}

	// In this form other clients' TLS parameters are not translated, so only those that ask for nothing are accepted.
	for _, key := range params.tlsKeysExcept(postgresNativeTLSKeys...) {
		mode, known := lookUpTLSMode(key, params.take(key))
		if !known || mode != tlsUnset {
			return nil, unsupportedTLS(key)
		}
	}
	if usesSocket(config) && keywordsRequireTLSPattern.MatchString(text) {
		return nil, errTLSOnSocket
	}
	return newPostgres(config, params)
}

// parseKeywordsWithHostaddr supplies libpq's hostaddr, which pgx lacks. The connection goes to that IP address.
// The address's host, if it has one, is still the name that the server's certificate must have.
func parseKeywordsWithHostaddr(text, hostaddr string) (*pgx.ConnConfig, error) {
	if strings.ContainsAny(hostaddr, ",' \\") {
		return nil, errs.Invalid("hostaddr must be one IP address")
	}

	config, err := parsePgxConfig("host="+hostaddr+" "+text, errMalformedKeywords) // a host in text overrides this one
	if err != nil {
		return nil, err
	}
	config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{hostaddr}, nil }
	return config, nil
}

// parsePostgresURL parses the part of a URL after "://".
func parsePostgresURL(rest string, style urlStyle) (Address, error) {
	if hasStrayAtSign(rest, style) {
		return nil, errMalformed
	}

	// A URL whose TLS parameters pgx understands in full means what it means to libpq, and needs no translation.
	if style == standardStyle {
		config, err := pgx.ParseConfig("postgres://" + rest)
		if err == nil && len(paramsUnknownToPgx(config).tlsKeysExcept(postgresNativeTLSKeys...)) == 0 {
			return newPostgres(config, paramsUnknownToPgx(config))
		}
	}
	return translatePostgresURL(rest, style)
}

// translatePostgresURL rewrites other clients' TLS parameters as libpq's, and has pgx parse the result.
func translatePostgresURL(rest string, style urlStyle) (Address, error) {
	server, query, _ := strings.Cut(rest, "?")
	if style == standardStyle {
		query = strings.ReplaceAll(query, "+", "%2B") // only to JDBC is a "+" a space
	}
	params, err := parseParams(query, style)
	if err != nil {
		return nil, err
	}

	// JDBC's driver verifies the server in full if ssl=true is all that the address says.
	hasOnlySSLTrue := slices.Contains(params["ssl"], "true") && !params.has("sslmode") && !params.has("sslfactory")
	if style == jdbcStyle && hasOnlySSLTrue {
		params.set("sslmode", "verify-full")
	}
	request, err := params.takeTLS(postgresNativeTLSKeys...)
	if err != nil {
		return nil, err
	}
	params.set("sslmode", postgresSSLModes[request.mode])
	params.set("sslrootcert", request.caFile)
	params.set("sslcert", request.certFile)
	params.set("sslkey", request.keyFile)

	config, err := parsePgxConfig("postgres://"+server+"?"+params.encode(), errMalformed)
	if err != nil {
		return nil, err
	}
	if usesSocket(config) && request.mode >= tlsRequired {
		return nil, errTLSOnSocket
	}
	return newPostgres(config, paramsUnknownToPgx(config))
}

// parsePgxConfig has pgx parse an address. It returns malformed in place of pgx's error, which would quote the address.
func parsePgxConfig(text string, malformed error) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(text)
	if fileErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, errs.Invalid("cannot read sslrootcert, sslcert or sslkey: %v", fileErr.Err)
	}
	if err != nil {
		return nil, malformed
	}
	return config, nil
}

// paramsUnknownToPgx returns the parameters that pgx has no use for itself, and would send to the server.
func paramsUnknownToPgx(config *pgx.ConnConfig) parameters {
	params := parameters{}
	for key, value := range config.RuntimeParams {
		params[key] = []string{value}
	}
	return params
}

func allHosts(config *pgx.ConnConfig) []string {
	hosts := []string{config.Host}
	for _, fallback := range config.Fallbacks {
		hosts = append(hosts, fallback.Host)
	}
	return hosts
}

func isSocket(host string) bool {
	network, _ := pgconn.NetworkAddress(host, 0)
	return network == "unix"
}

func usesSocket(config *pgx.ConnConfig) bool { return slices.ContainsFunc(allHosts(config), isSocket) }

// newPostgres translates other clients' parameters into config, and has config send the rest of params to the server.
func newPostgres(config *pgx.ConnConfig, params parameters) (Address, error) {
	hostHasCredentials := strings.Contains(config.Host, "@") && !isSocket(config.Host)
	if hostHasCredentials || containsSetting(allHosts(config)...) || containsSetting(config.User, config.Database) {
		return nil, errMalformed
	}

	poolSize, err := params.takePoolSize()
	if err != nil {
		return nil, err
	}
	params.take(ignoredParams...)
	params.take("charset")

	behindPgBouncer := normalize(params.take("pgbouncer")) == "true"
	preparesNothing := normalize(params.take("prepareThreshold", "prepared_statements")) == "false"
	if behindPgBouncer || preparesNothing {
		config.DefaultQueryExecMode = pgx.QueryExecModeExec
	}

	searchPath := params.take("currentSchema", "schema_search_path")
	schema := params.take("schema")
	switch {
	case schema != "" && behindPgBouncer:
		config.AfterConnect = expectSchema(schema)
	case schema != "":
		searchPath = pgx.Identifier{schema}.Sanitize()
	}
	applicationName := params.take("ApplicationName")

	// A parameter that has the server's own name overrides one that was translated.
	clear(config.RuntimeParams)
	if searchPath != "" {
		config.RuntimeParams["search_path"] = searchPath
	}
	if applicationName != "" {
		config.RuntimeParams["application_name"] = applicationName
	}
	for key, values := range params {
		config.RuntimeParams[key] = values[0]
	}
	return Postgres{Config: config, PoolSize: poolSize}, nil
}

// expectSchema returns a check that each new connection is in a schema. The schema cannot be set, since PgBouncer
// refuses a search_path.
func expectSchema(schema string) pgconn.AfterConnectFunc {
	return func(ctx context.Context, conn *pgconn.PgConn) error {
		result := conn.ExecParams(ctx, "SELECT 1 WHERE current_schema() = $1", [][]byte{[]byte(schema)}, nil, nil, nil).Read()
		if result.Err == nil && len(result.Rows) == 0 {
			return fmt.Errorf("with pgbouncer=true, the schema %q must be first on the role's search_path", schema)
		}
		return result.Err
	}
}
