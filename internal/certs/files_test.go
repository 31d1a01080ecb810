package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/cert"
)

func file(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.pem")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestFilesThatCannotBeServedNameTheirFlag(t *testing.T) {
	valid, expired := issued(t, subject, time.Now()), issued(t, subject, time.Now().Add(-91*day))
	loaded, err := ReadPair(file(t, valid.serving.cert), file(t, valid.serving.key))
	require.NoError(t, err)
	require.Equal(t, valid.serving.Leaf, loaded.Leaf)
	_, err = ReadPair(file(t, expired.serving.cert), file(t, expired.serving.key))
	require.ErrorContains(t, err, "expired at")
	_, err = ReadPair(file(t, valid.serving.cert), file(t, nil))
	require.ErrorContains(t, err, "-server-tls.key-file")

	_, err = ReadPool(file(t, valid.bundle))
	require.NoError(t, err)
	_, err = ReadPool(file(t, []byte("text")))
	require.ErrorContains(t, err, "-server-tls.client-ca-file")
}

func TestAReloadKeepsTheLastValidValueAndWarnsOnce(t *testing.T) {
	errHalfWritten := errors.New("half written")
	_, err := Reload(t.Context(), quiet, func() (*string, error) { return nil, errHalfWritten })
	require.ErrorIs(t, err, errHalfWritten)

	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		contents := make(chan string, 1)
		contents <- "first"
		current, err := Reload(t.Context(), slog.New(slog.NewTextHandler(&log, nil)), func() (*string, error) {
			if text := <-contents; text != "" {
				return &text, nil
			}
			return nil, errHalfWritten
		})
		require.NoError(t, err)
		defer close(contents)
		reread := func(text string) {
			contents <- text
			<-time.After(reloadInterval)
			synctest.Wait()
		}
		reread("")
		reread("")
		require.Equal(t, "first", *current())
		reread("second")
		require.Equal(t, "second", *current())
		require.Equal(t, 1, strings.Count(log.String(), "half written"))
	})
}

// handshake connects a client to a server, and returns the error of the server's side of the TLS handshake.
func handshake(t *testing.T, config *tls.Config, server contents, client *tls.Certificate) error {
	t.Helper()
	roots, err := cert.NewPoolFromBytes(server.bundle)
	require.NoError(t, err)
	dialing := &tls.Config{MinVersion: tls.VersionTLS13, ServerName: host, RootCAs: roots}
	if client != nil {
		dialing.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return client, nil }
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	dialed := make(chan net.Conn, 1)
	go func() {
		connection, _ := (&tls.Dialer{Config: dialing}).DialContext(t.Context(), "tcp", listener.Addr().String())
		dialed <- connection
	}()
	accepted, err := listener.Accept()
	require.NoError(t, err)
	verdict := tls.Server(accepted, config).HandshakeContext(t.Context())
	require.NoError(t, accepted.Close())
	if connection := <-dialed; connection != nil {
		_ = connection.Close()
	}
	return verdict
}

// clientNamed returns a self-signed client certificate, and a pool that trusts it.
func clientNamed(t *testing.T, name string) (*tls.Certificate, *x509.CertPool) {
	t.Helper()
	k, err := newKeys()
	require.NoError(t, err)
	own, err := cert.NewSelfSignedCACert(cert.Config{CommonName: name}, k.leaf)
	require.NoError(t, err)
	pool := x509.NewCertPool()
	pool.AddCert(own)
	return &tls.Certificate{Certificate: [][]byte{own.Raw}, PrivateKey: k.leaf}, pool
}

func TestClientCertificates(t *testing.T) {
	server := issued(t, subject, time.Now())
	serving := func() *tls.Certificate { return server.serving.Certificate }
	apiServer, pool := clientNamed(t, "apiserver")
	stranger, strangers := clientNamed(t, "stranger")
	trusted := func() *x509.CertPool { return pool }

	require.NoError(t, handshake(t, ServerConfig(serving, nil, nil), server, nil),
		"no client certificate is needed by default")
	require.NoError(t, handshake(t, ServerConfig(serving, trusted, []string{"other", "apiserver"}), server, apiServer))
	require.ErrorContains(t, handshake(t, ServerConfig(serving, trusted, []string{"other"}), server, apiServer),
		`"apiserver" is not in -server-tls.client-names`)

	config := ServerConfig(serving, trusted, nil)
	require.NoError(t, handshake(t, config, server, apiServer))
	require.ErrorContains(t, handshake(t, config, server, nil), "didn't provide a certificate")
	require.ErrorContains(t, handshake(t, config, server, stranger), "unknown authority")

	server = issued(t, subject, time.Now())
	pool = strangers
	require.NoError(t, handshake(t, config, server, stranger),
		"a new certificate and new CAs apply to the next connection")
}
