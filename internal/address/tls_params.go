package address

import (
	"regexp"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/errs"
)

// A tlsMode says how much protection a connection must have. Each mode is stricter than those before it.
type tlsMode int

const (
	// tlsUnset means that the address asks for nothing.
	tlsUnset tlsMode = iota
	tlsOff
	// tlsPreferred encrypts if the server can.
	tlsPreferred
	// tlsRequired encrypts, and accepts any certificate.
	tlsRequired
	// tlsVerifyCA also checks who signed the server's certificate.
	tlsVerifyCA
	// tlsVerifyHost also checks that the certificate has the host's name.
	tlsVerifyHost
)

// tlsModesByName has the values that clients give to sslmode and to ssl, normalized.
var tlsModesByName = map[string]tlsMode{
	"false": tlsOff, "disable": tlsOff, "disabled": tlsOff,
	"allow": tlsPreferred, "prefer": tlsPreferred, "preferred": tlsPreferred,
	"true": tlsRequired, "require": tlsRequired, "required": tlsRequired, "noverify": tlsRequired, "trust": tlsRequired,
	"verifyca": tlsVerifyCA, "verifyfull": tlsVerifyHost, "verifyidentity": tlsVerifyHost,
	"rejectunauthorizedfalse": tlsRequired, "rejectunauthorizedtrue": tlsVerifyHost, // Node's JSON
}

// tlsModesByParam has what each value of each client's parameter asks for. Both names and values are normalized.
var tlsModesByParam = map[string]map[string]tlsMode{
	"sslmode":                 tlsModesByName,
	"ssl":                     tlsModesByName,
	"tls":                     {"false": tlsOff, "preferred": tlsPreferred, "skipverify": tlsRequired, "true": tlsVerifyHost},
	"usessl":                  {"false": tlsOff, "true": tlsRequired},
	"requiressl":              {"false": tlsUnset, "true": tlsRequired},
	"sslaccept":               {"acceptinvalidcerts": tlsRequired, "strict": tlsVerifyHost},
	"verifyservercertificate": {"false": tlsUnset, "true": tlsVerifyCA},
	"trustservercertificate":  {"true": tlsUnset, "false": tlsVerifyHost},
	"sslverifycert":           {"false": tlsUnset, "true": tlsVerifyCA},
	"sslverifyservercert":     {"false": tlsUnset, "true": tlsVerifyHost},
	"sslverifyidentity":       {"false": tlsPreferred, "true": tlsVerifyHost},
	"sslcheckhostname":        {"false": tlsPreferred, "true": tlsVerifyHost},
	"sslcompression":          {"false": tlsUnset},
	"gssencmode":              {"disable": tlsUnset, "prefer": tlsUnset},
	"sslfactory": {
		"orgpostgresqlsslnonvalidatingfactory":  tlsRequired,
		"orgpostgresqlssldefaultjavasslfactory": tlsVerifyHost,
	},
}

// lookUpTLSMode returns the mode that a parameter asks for, and reports whether the parameter and its value are known.
func lookUpTLSMode(key, value string) (tlsMode, bool) {
	mode, known := tlsModesByParam[normalize(key)][normalize(value)]
	return mode, known
}

var punctuationPattern = regexp.MustCompile(`[^a-z0-9]`)

// normalize gives one spelling to ssl-mode, ssl_mode and sslMode, and one to each boolean.
func normalize(text string) string {
	text = punctuationPattern.ReplaceAllString(strings.ToLower(text), "")
	switch text {
	case "1", "yes", "on":
		return "true"
	case "0", "no", "off":
		return "false"
	default:
		return text
	}
}

// tlsKeyPattern matches the name of any parameter that may be about TLS, known or not.
// It matches no name with a dot, since that is an application's own setting.
var tlsKeyPattern = regexp.MustCompile(`(?i)^[\w-]*(ssl|tls|certificate|keystore|truststore|gssenc)[\w-]*$|^encrypt$`)

// tlsKeysExcept returns the names of the parameters that are about TLS, except those that are to be left to the driver.
func (p parameters) tlsKeysExcept(driverKeys ...string) []string {
	var keys []string
	for _, key := range p.keys() {
		if tlsKeyPattern.MatchString(key) && !slices.Contains(driverKeys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// systemCA is the value of caFile that means the operating system's authorities.
const systemCA = "system"

// A tlsRequest is what all of an address's TLS parameters ask for together.
type tlsRequest struct {
	mode tlsMode
	// caFile has the authorities that may sign the server's certificate.
	caFile string
	// certFile and keyFile are the client's own certificate and key.
	certFile string
	keyFile  string
}

// takeTLS removes the parameters that are about TLS, except driverKeys, and returns what they ask for.
//
// A parameter that is not known is refused here. The server would refuse it too, but only after the password had been
// sent without TLS.
func (p parameters) takeTLS(driverKeys ...string) (tlsRequest, error) {
	var request tlsRequest
	for _, key := range p.tlsKeysExcept(driverKeys...) {
		for _, value := range p[key] {
			if err := request.add(key, value); err != nil {
				return tlsRequest{}, err
			}
		}
		delete(p, key)
	}

	if err := request.reconcile(); err != nil {
		return tlsRequest{}, err
	}
	return request, nil
}

// add adds one parameter to the request. Of several modes, the strictest wins.
func (r *tlsRequest) add(key, value string) error {
	if mode, ok := lookUpTLSMode(key, value); ok {
		r.mode = max(r.mode, mode)
		return nil
	}
	if value == "" {
		return unsupportedTLS(key)
	}

	switch normalize(key) {
	case "sslca", "sslrootcert", "serversslcert":
		r.caFile = value
	case "sslcert":
		r.certFile = value
	case "sslkey":
		r.keyFile = value
	default:
		return unsupportedTLS(key)
	}
	return nil
}

// reconcile refuses a request that contradicts itself, and raises the mode to one in which the request's files are used.
func (r *tlsRequest) reconcile() error {
	if r.caFile == "" && r.keyFile == "" { // to Prisma, sslcert is the CA
		r.caFile = r.certFile
		r.certFile = ""
	}

	hasCA := r.caFile != ""
	hasCert := r.certFile != ""
	hasKey := r.keyFile != ""
	if hasCert != hasKey {
		return errs.Invalid("a TLS client certificate needs both sslcert and sslkey")
	}
	if r.mode == tlsOff && (hasCA || hasCert) {
		return errs.Invalid("the address turns TLS off, but has ssl-ca, sslrootcert or sslcert")
	}

	switch {
	case r.caFile == systemCA, hasCA && r.mode == tlsUnset:
		r.mode = tlsVerifyHost
	case hasCA:
		r.mode = max(r.mode, tlsVerifyCA)
	case hasCert:
		r.mode = max(r.mode, tlsRequired)
	}
	return nil
}

func unsupportedTLS(key string) error {
	return errs.Invalid("the TLS parameter %q, or its value, is not supported: "+
		"use sslmode (disable, prefer, require, verify-ca or verify-full), sslrootcert, sslcert and sslkey", key)
}
