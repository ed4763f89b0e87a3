package address

import (
	"crypto/tls"
	"crypto/x509"
	"os"

	"github.com/dblock/dblock/internal/errs"
)

// config returns the configuration for a connection to host, or nil for no TLS. Only MySQL needs it, since pgx builds its own.
func (r tlsRequest) config(host string) (*tls.Config, error) {
	if r.mode == tlsUnset || r.mode == tlsOff {
		return nil, nil
	}
	config := &tls.Config{ServerName: host, InsecureSkipVerify: r.mode < tlsVerifyHost}

	if r.caFile != "" && r.caFile != systemCA {
		config.RootCAs = x509.NewCertPool()
		pem, err := os.ReadFile(r.caFile)
		if err != nil || !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, errs.Invalid("the TLS CA (ssl-ca or sslrootcert) is not a PEM file that can be read")
		}
	}

	if r.certFile != "" {
		pair, err := tls.LoadX509KeyPair(r.certFile, r.keyFile)
		if err != nil {
			return nil, errs.Invalid("the TLS client certificate and key (ssl-cert and ssl-key) " +
				"are not a pair of PEM files that can be read")
		}
		config.Certificates = []tls.Certificate{pair}
	}

	// crypto/tls checks both the chain and the name, or neither. This mode needs the chain alone.
	if r.mode == tlsVerifyCA {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			return verifyChain(state.PeerCertificates, config.RootCAs)
		}
	}
	return config, nil
}

// verifyChain checks that the first certificate leads, through the others, to one of roots. With nil roots it uses the system's.
func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	return err
}
