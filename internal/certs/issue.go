// Package certs provides the webhooks' serving certificate, renews it, and keeps its CA in the webhook
// configurations.
package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Subject describes the certificates to issue.
type Subject struct {
	DNSName, Org string
	Lifetime     time.Duration
}

// keys holds the private keys of a CA and its certificate.
type keys struct{ ca, leaf *ecdsa.PrivateKey }

// newKeys makes ECDSA keys. The API server opens a connection for each review that it sends at the same time, and the
// RSA keys that rollout-operator makes would cost over a hundred times as much to sign with. That reads these too.
func newKeys() (*keys, error) {
	ca, caErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	leaf, leafErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return &keys{ca, leaf}, errors.Join(caErr, leafErr)
}

// issue makes a CA and the one certificate that it ever signs.
func (s Subject) issue(k *keys, now time.Time) (*x509.Certificate, pair, error) {
	// The certificates are backdated, in case an API server's clock is behind.
	from, until := now.Add(-5*time.Minute), now.Add(s.Lifetime)
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "echelon-ca@" + now.UTC().Format(time.RFC3339), Organization: []string{s.Org}},
		NotBefore: from, NotAfter: until, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &k.ca.PublicKey, k.ca)
	if err != nil {
		return nil, pair{}, err
	}
	ca, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, pair{}, err
	}
	template = &x509.Certificate{
		Subject:   pkix.Name{CommonName: "rollout-operator", Organization: []string{s.Org}},
		NotBefore: from, NotAfter: until,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(s.DNSName); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{s.DNSName}
	}
	if der, err = x509.CreateCertificate(rand.Reader, template, ca, &k.leaf.PublicKey, k.ca); err != nil {
		return nil, pair{}, err
	}
	key, err := keyutil.MarshalPrivateKeyToPEM(k.leaf)
	if err != nil {
		return nil, pair{}, err
	}
	leaf, err := parsePair(pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der}), key)
	return ca, leaf, err
}
