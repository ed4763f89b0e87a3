package testdb

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A Secured is a private server that offers TLS and a Unix socket. Its
// certificate names localhost, and not 127.0.0.1. Every string field except Port is a path.
type Secured struct {
	Database
	Port string
	// Socket is the folder on Postgres.
	Socket string
	// CA signed the server's certificate and the client's, whose name is "client". OtherCA signed nothing.
	CA, OtherCA, ClientCert, ClientKey string
}

// Secured starts a server. On Postgres, the role "client" needs its certificate, and no other needs a password.
func (e Engine) Secured(t testing.TB) Secured {
	t.Helper()
	dir, err := os.MkdirTemp("", "dblock-tls-") // the server may not enter t.TempDir
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	require.NoError(t, giveToServerUser(dir))
	write := func(name string, content []byte) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, content, 0o600))
		require.NoError(t, giveToServerUser(path))
		return path
	}

	ca := issue(t, "ca", nil)
	own := issue(t, "localhost", &ca)
	client := issue(t, "client", &ca)
	secured := Secured{
		Socket:     filepath.Join(dir, "socket"),
		CA:         write("ca.pem", ca.certPEM),
		OtherCA:    write("other.pem", issue(t, "other", nil).certPEM),
		ClientCert: write("client.pem", client.certPEM),
		ClientKey:  write("client.key", client.keyPEM),
	}

	cert := write("server.pem", own.certPEM)
	key := write("server.key", own.keyPEM)
	args := []string{"--ssl-ca=" + secured.CA, "--ssl-cert=" + cert, "--ssl-key=" + key, "--socket=" + secured.Socket}
	if e == Postgres {
		secured.Socket = dir
		rules := write("hba.conf",
			[]byte("local all all trust\nhostssl all client 127.0.0.1/32 cert\nhost all postgres 127.0.0.1/32 trust\n"))
		args = []string{
			"--ssl=on",
			"--ssl_ca_file=" + secured.CA,
			"--ssl_cert_file=" + cert,
			"--ssl_key_file=" + key,
			"--hba_file=" + rules,
			"-k",
			dir,
		}
	}

	_, secured.Database = e.Private(t, args...)
	_, secured.Port, _ = net.SplitHostPort(secured.Address())
	return secured
}

type certificate struct {
	template        *x509.Certificate
	key             *ecdsa.PrivateKey
	certPEM, keyPEM []byte
}

// issue makes a CA if there is no signer.
func issue(t testing.TB, name string, signer *certificate) certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	issued := certificate{key: key, template: &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		DNSNames:              []string{name},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(24 * time.Hour),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}}

	if signer == nil {
		signer = &issued
		issued.template.IsCA = true
		issued.template.KeyUsage = x509.KeyUsageCertSign
	}
	certDER, err := x509.CreateCertificate(rand.Reader, issued.template, signer.template, key.Public(), signer.key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	issued.certPEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	issued.keyPEM = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	return issued
}
