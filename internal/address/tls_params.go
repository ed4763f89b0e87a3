package address

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/errs"
)

// A tlsMode is stricter than those before it.
type tlsMode int

const (
	tlsUnset tlsMode = iota
	tlsOff
	tlsPreferred
	tlsRequired
	tlsVerifyCA
	tlsVerifyHost
)

var modeNames = map[string]tlsMode{
	"false": tlsOff, "disable": tlsOff, "disabled": tlsOff,
	"allow": tlsPreferred, "prefer": tlsPreferred, "preferred": tlsPreferred,
	"true": tlsRequired, "require": tlsRequired, "required": tlsRequired, "noverify": tlsRequired, "trust": tlsRequired,
	"verifyca": tlsVerifyCA, "verifyfull": tlsVerifyHost, "verifyidentity": tlsVerifyHost,
	"rejectunauthorizedfalse": tlsRequired, "rejectunauthorizedtrue": tlsVerifyHost, // Node's JSON
}

// tlsModes has what each value of each client's parameter asks for. Both are folded.
var tlsModes = map[string]map[string]tlsMode{
	"sslmode":                 modeNames,
	"ssl":                     modeNames,
	"tls":                     {"false": tlsOff, "preferred": tlsPreferred, "skipverify": tlsRequired, "true": tlsVerifyHost},
	"usessl":                  {"false": tlsOff, "true": tlsRequired},
	"requiressl":              {"false": tlsUnset, "true": tlsRequired},
	"sslaccept":               {"acceptinvalidcerts": tlsRequired, "strict": tlsVerifyHost},
	"sslfactory":              {"orgpostgresqlsslnonvalidatingfactory": tlsRequired, "orgpostgresqlssldefaultjavasslfactory": tlsVerifyHost},
	"verifyservercertificate": {"false": tlsUnset, "true": tlsVerifyCA},
	"trustservercertificate":  {"true": tlsUnset, "false": tlsVerifyHost},
	"sslverifycert":           {"false": tlsUnset, "true": tlsVerifyCA},
	"sslverifyservercert":     {"false": tlsUnset, "true": tlsVerifyHost},
	"sslverifyidentity":       {"false": tlsPreferred, "true": tlsVerifyHost},
	"sslcheckhostname":        {"false": tlsPreferred, "true": tlsVerifyHost},
	"sslcompression":          {"false": tlsUnset},
	"gssencmode":              {"disable": tlsUnset, "prefer": tlsUnset},
}

var (
	// A name with a dot is an application's own setting.
	tlsKeyPattern = regexp.MustCompile(`(?i)^[\w-]*(ssl|tls|certificate|keystore|truststore|gssenc)[\w-]*$|^encrypt$`)
	punctuation   = regexp.MustCompile(`[^a-z0-9]`)
)

// fold makes ssl-mode, ssl_mode and sslMode the same, and the ways to write a boolean.
func fold(text string) string {
	switch text = punctuation.ReplaceAllString(strings.ToLower(text), ""); text {
	case "1", "yes", "on":
		return "true"
	case "0", "no", "off":
		return "false"
	}
	return text
}

// A tlsRequest is what an address's parameters ask for together. The strings are paths.
type tlsRequest struct {
	mode          tlsMode
	ca, cert, key string
}

// tlsKeys returns the names that are about TLS, apart from those that the driver knows.
func (p params) tlsKeys(drivers ...string) []string {
	return slices.DeleteFunc(p.keys(), func(key string) bool { return !tlsKeyPattern.MatchString(key) || slices.Contains(drivers, key) })
}

// takeTLS removes the parameters that tlsKeys returns. The strictest wins. One that is not known is refused
// here, since the server would refuse it only after the password had been sent without TLS.
func (p params) takeTLS(drivers ...string) (r tlsRequest, err error) {
	files := map[string]*string{"sslca": &r.ca, "sslrootcert": &r.ca, "serversslcert": &r.ca, "sslcert": &r.cert, "sslkey": &r.key}
	for _, key := range p.tlsKeys(drivers...) {
		for _, value := range p[key] {
			if mode, known := tlsModes[fold(key)][fold(value)]; known {
				r.mode = max(r.mode, mode)
			} else if file := files[fold(key)]; file != nil && value != "" {
				*file = value
			} else {
				return r, unsupportedTLS(key)
			}
		}
		delete(p, key)
	}
	if r.ca == "" && r.key == "" { // to Prisma, sslcert is the CA
		r.ca, r.cert = r.cert, ""
	}
	switch {
	case (r.cert == "") != (r.key == ""):
		return r, errs.Invalid("a TLS client certificate needs both sslcert and sslkey")
	case r.mode == tlsOff && r.ca+r.cert != "":
		return r, errs.Invalid("the address turns TLS off, but has ssl-ca, sslrootcert or sslcert")
	case r.ca == "system" || r.ca != "" && r.mode == tlsUnset:
		r.mode = tlsVerifyHost
	case r.ca != "":
		r.mode = max(r.mode, tlsVerifyCA)
	case r.cert != "":
		r.mode = max(r.mode, tlsRequired)
	}
	return r, nil
}

func unsupportedTLS(key string) error {
	return errs.Invalid("the TLS parameter %q, or its value, is not supported: "+
		"use sslmode (disable, prefer, require, verify-ca or verify-full), sslrootcert, sslcert and sslkey", key)
}

// config returns nil for no TLS.
func (r tlsRequest) config(host string) (*tls.Config, error) {
	if r.mode <= tlsOff {
		return nil, nil
	}
	config := &tls.Config{ServerName: host, InsecureSkipVerify: r.mode < tlsVerifyHost}
	if r.ca != "" && r.ca != "system" {
		config.RootCAs = x509.NewCertPool()
		if pem, err := os.ReadFile(r.ca); err != nil || !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, errs.Invalid("the TLS CA (ssl-ca or sslrootcert) is not a PEM file that can be read")
		}
	}
	if r.cert != "" {
		pair, err := tls.LoadX509KeyPair(r.cert, r.key)
		if err != nil {
			return nil, errs.Invalid("the TLS client certificate and key (ssl-cert and ssl-key) are not a pair of PEM files that can be read")
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if r.mode == tlsVerifyCA { // crypto/tls checks both the chain and the name, or neither
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, cert := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(cert)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		}
	}
	return config, nil
}
