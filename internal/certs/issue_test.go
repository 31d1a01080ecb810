package certs

import (
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/cert"

	gt "echelon.dev/echelon/test/grouptest"
)

const (
	day  = 24 * time.Hour
	host = "rollout-operator.prod.svc"
)

var (
	subject = Subject{DNSName: host, Org: "Example", Lifetime: 90 * day}
	quiet   = slog.New(slog.DiscardHandler)
)

// issued returns the contents of a Secret with a new certificate, whose own CA is the bundle.
func issued(t *testing.T, s Subject, at time.Time) contents {
	t.Helper()
	k, err := newKeys()
	require.NoError(t, err)
	return issuedWith(t, s, k, at)
}

func issuedWith(t *testing.T, s Subject, k *keys, at time.Time) contents {
	t.Helper()
	ca, leaf, err := s.issue(k, at)
	require.NoError(t, err)
	bundle, err := cert.EncodeCertificates(ca)
	require.NoError(t, err)
	return contents{bundle: bundle, serving: leaf}
}

// verify checks a certificate as an API server with that bundle would.
func verify(leaf *x509.Certificate, bundle []byte, now time.Time) error {
	roots, err := cert.NewPoolFromBytes(bundle)
	if err != nil {
		return err
	}
	_, err = leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots, CurrentTime: now})
	return err
}

func TestACertificateHasTheFormThatRolloutOperatorReads(t *testing.T) {
	k, err := newKeys()
	require.NoError(t, err)
	require.False(t, k.ca.Equal(k.leaf))
	data := issuedWith(t, subject, k, gt.Now).encode(nil)
	require.Len(t, data, 3)

	block, _ := pem.Decode(data["key"])
	key, err := x509.ParseECPrivateKey(block.Bytes)
	require.NoError(t, err)
	require.True(t, k.leaf.Equal(key))

	leaves, err := cert.ParseCertsPEM(data["cert"])
	require.NoError(t, err)
	require.Equal(t, "CN=rollout-operator,O=Example", leaves[0].Subject.String())
	require.Equal(t, []string{host}, leaves[0].DNSNames)
	require.NoError(t, verify(leaves[0], data["ca"], gt.Ago(time.Minute)), "for an API server whose clock is behind")
	require.NoError(t, verify(leaves[0], data["ca"], gt.In(90*day)))
	require.Error(t, verify(leaves[0], data["ca"], gt.In(90*day+time.Second)))
}

func TestACertificateForAnyKindOfNameIsNotReissuedAtStartup(t *testing.T) {
	for _, name := range []string{"127.0.0.1", "::1", "Echelon.prod.svc.", "*.prod.svc"} {
		s := Subject{DNSName: name, Lifetime: day}
		next, _ := s.plan(issued(t, s, gt.Now), true, time.Time{}, gt.Now)
		require.Equal(t, stage, next, name)
	}
}
