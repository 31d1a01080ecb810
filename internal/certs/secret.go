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

	"echelon.dev/echelon/internal/timing"
)

// These are the Secret's keys. rollout-operator uses the first three too. The others exist only during a renewal.
const (
	keyCA       = "ca"
	keyCert     = "cert"
	keyKey      = "key"
	keyNextCert = "next-cert"
	keyNextKey  = "next-key"
)

var errBroken = errors.New("delete the Secret to have a new certificate issued")

// pair is a certificate with its key. The zero value means that there is no certificate.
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
	c.next, _ = parsePair(data[keyNextCert], data[keyNextKey]) // A broken renewal is started again.
	return c, nil
}

// expiry returns when a client that trusts the bundle stops accepting the certificate. It returns the zero time if
// such a client does not accept it now.
func (c contents) expiry(candidate pair, now time.Time) (last time.Time) {
	roots, err := cert.NewPoolFromBytes(c.bundle)
	if err != nil || candidate.Certificate == nil {
		return last
	}
	intermediates, _ := cert.NewPoolFromBytes(candidate.cert)
	// The clock of whoever issued it may be ahead.
	chains, _ := candidate.Leaf.Verify(x509.VerifyOptions{
		Roots: roots, Intermediates: intermediates, CurrentTime: timing.Latest(now, candidate.Leaf.NotBefore),
	})
	for _, chain := range chains {
		firstToExpire := slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		last = timing.Latest(last, firstToExpire.NotAfter)
	}
	return last
}

// encode returns the Secret's new data. It keeps the keys of the old data that Echelon does not use.
func (c contents) encode(old map[string][]byte) map[string][]byte {
	data := map[string][]byte{}
	maps.Copy(data, old)
	data[keyCA] = c.bundle
	data[keyCert], data[keyKey] = c.serving.cert, c.serving.key
	data[keyNextCert], data[keyNextKey] = c.next.cert, c.next.key
	maps.DeleteFunc(data, func(key string, value []byte) bool {
		return value == nil && (key == keyNextCert || key == keyNextKey)
	})
	return data
}

// bundleWith returns a bundle of the given CA, followed by those of the present bundle that have not expired.
func (c contents) bundleWith(ca *x509.Certificate, now time.Time) ([]byte, error) {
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
	// activate starts serving the staged certificate.
	activate
)

// actionLogs holds what is logged after each action.
var actionLogs = map[action]string{
	reissue:  "issued a certificate",
	stage:    "issued the next certificate",
	activate: "switched to the next certificate",
}

// plan returns the change that the Secret needs next, and when it is due. trustedSince is the time since which every
// webhook configuration has had the Secret's bundle, or zero. The DNS name is checked only at startup. Otherwise,
// replicas with different flags would keep replacing each other's certificates.
func (s Subject) plan(c contents, starting bool, trustedSince, now time.Time) (action, time.Time) {
	usable := func(candidate pair) bool {
		return now.Before(c.expiry(candidate, now)) && (!starting || candidate.Leaf.VerifyHostname(s.DNSName) == nil)
	}
	switch {
	case !usable(c.serving) && usable(c.next):
		return activate, now
	case !usable(c.serving):
		return reissue, now
	}
	expiry := c.expiry(c.serving, now)
	lifetime := min(s.Lifetime, expiry.Sub(c.serving.Leaf.NotBefore))
	if !usable(c.next) {
		return stage, expiry.Add(-lifetime / 3)
	}
	// Every API server needs a moment to load the bundle.
	propagation := min(lifetime/10, time.Minute)
	last := expiry.Add(-propagation)
	if trustedSince.IsZero() || last.Before(trustedSince.Add(propagation)) {
		return activate, last
	}
	return activate, trustedSince.Add(propagation)
}
