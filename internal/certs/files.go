package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/cert"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/kube"
)

const reloadInterval = time.Second

// Reload reads a value now, and again every second until the context ends. If a later read fails, as it can between
// the writes of two related files, the last value stays in use.
func Reload[T any](ctx context.Context, log *slog.Logger, read func() (*T, error)) (current func() *T, err error) {
	first, err := read()
	if err != nil {
		return nil, err
	}
	var last atomic.Pointer[T]
	last.Store(first)
	go func() {
		var reported string
		for kube.Sleep(ctx, reloadInterval, nil); ctx.Err() == nil; kube.Sleep(ctx, reloadInterval, nil) {
			if next, err := read(); err == nil {
				last.Store(next)
				reported = ""
			} else if err.Error() != reported {
				reported = err.Error()
				log.Warn("a file cannot be reloaded, so its last contents stay in use", "err", err)
			}
		}
	}()
	return last.Load, nil
}

// ReadPair reads a serving certificate that has not expired.
func ReadPair(certFile, keyFile string) (*tls.Certificate, error) {
	loaded, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("-server-tls.cert-file %s with -server-tls.key-file %s: %w", certFile, keyFile, err)
	}
	if expiry := loaded.Leaf.NotAfter; time.Now().After(expiry) {
		return nil, fmt.Errorf("-server-tls.cert-file %s expired at %s; renew it", certFile, display.Time(expiry))
	}
	return &loaded, nil
}

// ReadPool reads the CAs of client certificates.
func ReadPool(file string) (*x509.CertPool, error) {
	pool, err := cert.NewPool(file)
	if err != nil {
		return nil, fmt.Errorf("-server-tls.client-ca-file %s: %w", file, err)
	}
	return pool, nil
}

// ServerConfig returns a TLS configuration that serves the current certificate. Unless clientCAs is nil, a client
// needs a certificate that one of those CAs signed. If names are given, its common name must be among them.
func ServerConfig(serving func() *tls.Certificate, clientCAs func() *x509.CertPool, names []string) *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return serving(), nil }}
	if clientCAs == nil {
		return config
	}
	verifying := config.Clone()
	verifying.ClientAuth = tls.RequireAndVerifyClientCert
	verifying.VerifyConnection = func(state tls.ConnectionState) error {
		if name := state.PeerCertificates[0].Subject.CommonName; len(names) > 0 && !slices.Contains(names, name) {
			return fmt.Errorf("the client certificate's name %q is not in -server-tls.client-names", display.Truncate(name))
		}
		return nil
	}
	config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		current := verifying.Clone()
		current.ClientCAs = clientCAs()
		return current, nil
	}
	return config
}
