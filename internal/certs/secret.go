package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"

	"echelon.dev/echelon/internal/group"
)

// The Secret's keys. The first three are rollout-operator's. The others exist only during a renewal.
const (
	keyCA       = "ca"
	keyCert     = "cert"
	keyKey      = "key"
	keyNextCert = "next-cert"
	keyNextKey  = "next-key"
)

var errBroken = errors.New("delete the Secret to have a new certificate issued")

// pair is a certificate with its key. The zero value is none.
type pair struct {
	cert, key []byte
	*tls.Certificate
}

func parsePair(certPEM, keyPEM []byte) (pair, error) {
	parsed, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return pair{}, err
	}
	return pair{certPEM, keyPEM, &parsed}, nil
}

// contents is what the Secret holds.
type contents struct {
	bundle        []byte
	serving, next pair
}

func decode(data map[string][]byte) (c contents, err error) {
	if len(data) == 0 {
		return c, nil
	}
	for _, key := range []string{keyCA, keyCert, keyKey} {
		if len(data[key]) == 0 {
			return c, fmt.Errorf("key %s is missing; %w", key, errBroken)
		}
	}
	if _, err := cert.ParseCertsPEM(data[keyCA]); err != nil {
		return c, fmt.Errorf("key %s: %w; %w", keyCA, err, errBroken)
	}
	if c.serving, err = parsePair(data[keyCert], data[keyKey]); err != nil {
		return c, fmt.Errorf("keys %s and %s: %w; %w", keyCert, keyKey, err, errBroken)
	}
	c.bundle = data[keyCA]
	c.next, _ = parsePair(data[keyNextCert], data[keyNextKey]) // a renewal that is broken is started again
	return c, nil
}

// expiry is when a client with the bundle stops accepting the certificate. It is zero if none accepts it now.
func (c contents) expiry(p pair, now time.Time) (last time.Time) {
	roots, err := cert.NewPoolFromBytes(c.bundle)
	if err != nil || p.Certificate == nil {
		return last
	}
	intermediates, _ := cert.NewPoolFromBytes(p.cert)
	// The clock of whoever issued it may be ahead.
	chains, _ := p.Leaf.Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates, CurrentTime: group.Latest(now, p.Leaf.NotBefore)})
	for _, chain := range chains {
		last = group.Latest(last, slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter)
	}
	return last
}

// encode keeps the keys that are not ours.
func (c contents) encode(old map[string][]byte) map[string][]byte {
	data := map[string][]byte{}
	maps.Copy(data, old)
	data[keyCA], data[keyCert], data[keyKey], data[keyNextCert], data[keyNextKey] = c.bundle, c.serving.cert, c.serving.key, c.next.cert, c.next.key
	maps.DeleteFunc(data, func(key string, value []byte) bool { return value == nil && (key == keyNextCert || key == keyNextKey) })
	return data
}

// trusting puts a CA in front of those that have not expired.
func (c contents) trusting(ca *x509.Certificate, now time.Time) ([]byte, error) {
	authorities, _ := cert.ParseCertsPEM(c.bundle)
	authorities = slices.DeleteFunc(authorities, func(old *x509.Certificate) bool { return now.After(old.NotAfter) })
	return cert.EncodeCertificates(append([]*x509.Certificate{ca}, authorities...)...)
}

// action is a change to the Secret.
type action int

const (
	// reissue replaces a certificate that no client would accept.
	reissue action = iota
	// stage adds the next certificate and its CA, while the old one is still served.
	stage
	// promote serves the staged certificate.
	promote
)

// plan says what the Secret needs next, and when. Trusted is since when every
// webhook configuration has had the Secret's bundle, or zero. The name is only
// checked at the start, or replicas with different flags would take turns at reissuing.
func (s Subject) plan(c contents, starting bool, trusted, now time.Time) (action, time.Time) {
	usable := func(p pair) bool {
		return now.Before(c.expiry(p, now)) && (!starting || p.Leaf.VerifyHostname(s.DNSName) == nil)
	}
	switch {
	case !usable(c.serving) && usable(c.next):
		return promote, now
	case !usable(c.serving):
		return reissue, now
	}
	expiry := c.expiry(c.serving, now)
	lifetime := min(s.Lifetime, expiry.Sub(c.serving.Leaf.NotBefore))
	if !usable(c.next) {
		return stage, expiry.Add(-lifetime / 3)
	}
	// Every API server needs a moment to load the bundle.
	settle := min(lifetime/10, time.Minute)
	if last := expiry.Add(-settle); trusted.IsZero() || last.Before(trusted.Add(settle)) {
		return promote, last
	}
	return promote, trusted.Add(settle)
}
