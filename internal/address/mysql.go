package address

import (
	"cmp"
	"net"
	"net/url"
	"regexp"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/dblock/dblock/internal/errs"
)

// A MySQL is a database on MySQL or MariaDB.
type MySQL struct {
	Config *mysql.Config
	// PoolSize is 0 if the address does not say.
	PoolSize int
}

// mysqlDSNPattern matches a DSN such as "user:password@tcp(host)/db?parameters", and captures what comes before and
// after the "?".
//
// The driver takes nearly any text with a "/" for a DSN, so the pattern also requires a network or an "@/".
// Like the driver, it ends the password at the last "@".
var mysqlDSNPattern = regexp.MustCompile(
	`(?s)^((?:.*@(?:tcp|unix|[\w-]*\([^@()]*\))?|(?:tcp[46]?|unix)\([^@()]*\))/[^@/?]*)(?:\?([^@]*))?$`)

// mysqlNetworkPattern matches a URL that has a DSN's network, such as "tcp(host)", in place of its host.
// It captures the credentials, the network and the rest.
var mysqlNetworkPattern = regexp.MustCompile(`^([^@/?#]*@)?((?:tcp[46]?|unix)?\([^@()]*\))(/.*)$`)

// parseMySQLDSN parses text that mysqlDSNPattern matches.
func parseMySQLDSN(text string) (Address, error) {
	match := mysqlDSNPattern.FindStringSubmatch(text)
	beforeQuery, query := match[1], match[2]

	server, err := mysql.ParseDSN(beforeQuery)
	if err != nil {
		return nil, errMalformed
	}
	return newMySQL(server, query, standardStyle)
}

// parseMySQLURL parses the part of a URL after "://".
func parseMySQLURL(rest string, style urlStyle) (Address, error) {
	if hasStrayAtSign(rest, style) {
		return nil, errMalformed
	}
	network, rest := cutMySQLNetwork(rest)
	if style == jdbcStyle {
		rest = strings.ReplaceAll(rest, "#", "%23") // JDBC's URLs have no fragments
	}

	parsed, err := url.Parse("mysql://" + rest)
	if err != nil || containsSetting(parsed.Fragment) {
		return nil, errMalformed
	}
	if strings.Contains(parsed.Host, ",") {
		return nil, errs.Invalid("the MySQL URL has several hosts: name the primary, or a proxy in front of it")
	}

	server, err := mysql.ParseDSN(network + "/")
	if err != nil {
		return nil, errMalformed
	}
	if network == "" {
		server.Addr = net.JoinHostPort(cmp.Or(parsed.Hostname(), "localhost"), cmp.Or(parsed.Port(), "3306"))
	}
	server.DBName = strings.TrimPrefix(parsed.Path, "/")
	server.User = parsed.User.Username()
	server.Passwd, _ = parsed.User.Password()
	return newMySQL(server, parsed.RawQuery, style)
}

// cutMySQLNetwork takes a DSN's network out of a URL, since net/url cannot parse that. The network is "" if there is none.
func cutMySQLNetwork(rest string) (network, remainder string) {
	match := mysqlNetworkPattern.FindStringSubmatch(rest)
	if match == nil {
		return "", rest
	}
	return match[2], match[1] + match[3]
}

// newMySQL joins an address's parameters, in query, to the part of the address that comes before them, in server.
func newMySQL(server *mysql.Config, query string, style urlStyle) (Address, error) {
	params, err := parseParams(query, style)
	if err != nil {
		return nil, err
	}
	options, err := takeMySQLOptions(params, style)
	if err != nil {
		return nil, err
	}
	if containsSetting(server.User, server.Addr, server.DBName) {
		return nil, errMalformed
	}

	config, err := parseMySQLDriverParams(params, query)
	if err != nil {
		return nil, err
	}
	if server.DBName == "" {
		return nil, errs.Invalid("the MySQL URL names no database: use mysql://USER:PASSWORD@HOST/DATABASE")
	}

	config.User = cmp.Or(options.user, server.User)
	config.Passwd = cmp.Or(options.password, server.Passwd)
	config.DBName = server.DBName
	config.Net = server.Net
	config.Addr = server.Addr
	if options.socket != "" {
		config.Net = "unix"
		config.Addr = options.socket
	}
	if !params.has("interpolateParams") {
		config.InterpolateParams = true
	}

	if err := setMySQLTLS(config, options.tls, server.Addr); err != nil {
		return nil, err
	}
	return MySQL{Config: config, PoolSize: options.poolSize}, nil
}

// mysqlOptions are what an address's parameters ask for in other clients' words, which the driver would not understand.
type mysqlOptions struct {
	user     string
	password string
	socket   string
	poolSize int
	tls      tlsRequest
}

// takeMySQLOptions removes other clients' parameters, and leaves the driver's own.
func takeMySQLOptions(params parameters, style urlStyle) (mysqlOptions, error) {
	options := mysqlOptions{
		user:     params.take("user", "username"),
		password: params.take("password", "passwd", "pwd"),
		socket:   strings.Trim(params.take("socket", "unix_socket", "socketPath", "localSocket"), "()"),
	}
	params.take(ignoredParams...)

	var err error
	options.poolSize, err = params.takePoolSize()
	if err != nil {
		return mysqlOptions{}, err
	}

	// If "tls" is the only parameter about TLS, it is left to the driver. It may name a configuration that the program
	// has registered.
	if len(params.tlsKeysExcept("tls")) > 0 {
		options.tls, err = params.takeTLS()
		if err != nil {
			return mysqlOptions{}, err
		}
	}
	if style == jdbcStyle && !params.has("tls") {
		options.tls.mode = cmp.Or(options.tls.mode, tlsPreferred) // this is the default of JDBC's driver
	}
	return options, nil
}

// parseMySQLDriverParams has the driver parse its own parameters. rawQuery is all of the address's parameters, as they
// were written.
func parseMySQLDriverParams(params parameters, rawQuery string) (*mysql.Config, error) {
	if params.has("strict") { // the driver would panic
		return nil, errs.Invalid("the MySQL driver has no parameter \"strict\": use sql_mode")
	}

	config, err := mysql.ParseDSN("/?" + params.encode())
	if err == nil {
		return config, nil
	}
	// The driver has seen only its parameters, so its error has no password to show, unless an "&" has cut a password in two.
	if strings.Contains(strings.ToLower(rawQuery), "password=") {
		return nil, errMalformed
	}
	return nil, errs.Invalid("the MySQL URL's parameters: %v", err)
}

// setMySQLTLS gives config the TLS that request asks for, with the server at addr.
//
// It overwrites config.TLS even with nil, because mysql.ParseDSN has set that up for the driver's default host.
// If it is nil, the connector sets it up again from the parameter "tls", for the real host.
func setMySQLTLS(config *mysql.Config, request tlsRequest, addr string) error {
	host, _, _ := net.SplitHostPort(addr) // a socket has no host
	tlsConfig, err := request.config(cmp.Or(host, "localhost"))
	if err != nil {
		return err
	}

	config.TLS = tlsConfig
	if tlsConfig != nil {
		config.AllowFallbackToPlaintext = request.mode == tlsPreferred
	}
	return nil
}
