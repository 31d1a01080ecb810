// Package certs provides the webhooks' serving certificate, renews it, and keeps its CA in the webhook
// configurations.
package certs

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// keyBits is the key size that rollout-operator expects if a user switches back to it. The same goes for the PKCS#1
// encoding.
const keyBits = 4096

// Subject describes the certificates to issue.
type Subject struct {
	DNSName, Org string
	Lifetime     time.Duration
}

// keys holds the private keys of a CA and its certificate. They are generated separately from the certificate,
// because that can take seconds.
type keys struct{ ca, leaf *rsa.PrivateKey }

func newKeys(bits int) (*keys, error) {
	k := &keys{}
	var making errgroup.Group
	for _, key := range []**rsa.PrivateKey{&k.ca, &k.leaf} {
		making.Go(func() (err error) {
			*key, err = rsa.GenerateKey(rand.Reader, bits)
			return err
		})
	}
	return k, making.Wait()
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
		KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment,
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
	leaf, err := parsePair(pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der}),
		pem.EncodeToMemory(&pem.Block{Type: keyutil.RSAPrivateKeyBlockType, Bytes: x509.MarshalPKCS1PrivateKey(k.leaf)}))
	return ca, leaf, err
}
