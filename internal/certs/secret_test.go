package certs

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/cert"

	gt "echelon.dev/echelon/test/grouptest"
)

func (c contents) staging(next contents) contents {
	return contents{bundle: slices.Concat(next.bundle, c.bundle), serving: c.serving, next: next.serving}
}

func TestWhatTheSecretNeedsNext(t *testing.T) {
	fresh := issued(t, subject, gt.Now)
	aging := issued(t, subject, gt.Ago(70*day))
	expired := issued(t, subject, gt.Ago(91*day))
	misnamed := issued(t, Subject{DNSName: "elsewhere.prod.svc", Lifetime: 90 * day}, gt.Now)
	for name, tc := range map[string]struct {
		stored       contents
		starting     bool
		trustedSince time.Time
		want         action
		due          time.Time
	}{
		"an empty Secret gets a certificate": {stored: contents{}, want: reissue, due: gt.Now},
		"an expired certificate is replaced": {stored: expired, want: reissue, due: gt.Now},
		"a certificate that the stored CA did not sign is replaced": {
			stored: contents{bundle: aging.bundle, serving: fresh.serving}, want: reissue, due: gt.Now,
		},
		"a certificate for another name is replaced at startup": {
			stored: misnamed, starting: true, want: reissue, due: gt.Now,
		},
		"a certificate for another name is kept after startup": {stored: misnamed, want: stage, due: gt.In(60 * day)},

		"a valid certificate is renewed with a third of its lifetime left": {
			stored: fresh, starting: true, want: stage, due: gt.In(60 * day),
		},
		"a short-lived certificate is renewed according to its own lifetime": {
			stored: issued(t, Subject{DNSName: host, Lifetime: 3*day - 5*time.Minute}, gt.In(5*time.Minute)), want: stage,
			due: gt.In(2 * day),
		},
		"a certificate from a clock that is ahead is kept": {
			stored: issued(t, subject, gt.In(time.Hour)), want: stage, due: gt.In(60*day + time.Hour),
		},

		"a staged certificate is served a minute after its CA is injected everywhere": {
			stored: aging.staging(fresh), trustedSince: gt.Now, want: activate, due: gt.In(time.Minute),
		},
		"a staged certificate whose CA is never injected is served at the last minute": {
			stored: aging.staging(fresh), want: activate, due: gt.In(20*day - time.Minute),
		},
		"a staged certificate is served at once if the old one has expired": {
			stored: expired.staging(fresh), want: activate, due: gt.Now,
		},
		"a staged certificate whose CA was dropped is issued again": {
			stored: contents{bundle: aging.bundle, serving: aging.serving, next: fresh.serving}, trustedSince: gt.Ago(day),
			want: stage, due: gt.Ago(10 * day)},
	} {
		t.Run(name, func(t *testing.T) {
			next, due := subject.plan(tc.stored, tc.starting, tc.trustedSince, gt.Now)
			require.Equal(t, tc.want, next)
			require.Equal(t, tc.due, due)
		})
	}
}

func TestACertificateLastsNoLongerThanItsCA(t *testing.T) {
	k, err := newKeys()
	require.NoError(t, err)
	c := issuedWith(t, subject, k, gt.Now)
	c.bundle = issuedWith(t, Subject{DNSName: host, Org: subject.Org, Lifetime: day}, k, gt.Now).bundle
	require.Equal(t, gt.In(day), c.expiry(c.serving, gt.Now))
	require.Zero(t, c.expiry(c.serving, gt.In(2*day)))
}

func TestABrokenSecretNamesItsKey(t *testing.T) {
	valid := issued(t, subject, gt.Now)
	for _, tc := range []struct{ key, value, want string }{
		{"ca", "", "key ca is missing"},
		{"cert", "", "key cert is missing"},
		{"key", "", "key key is missing"},
		{"ca", "text", "key ca: "},
		{"key", "text", "keys cert and key: "},
		{"cert", string(valid.bundle), "keys cert and key: "},
	} {
		data := valid.encode(nil)
		data[tc.key] = []byte(tc.value)
		_, err := decode(data)
		require.ErrorIs(t, err, errBroken)
		require.ErrorContains(t, err, tc.want)
	}
}

func TestARenewalRemovesItsTemporaryKeysAndKeepsUnknownKeys(t *testing.T) {
	old, next := issued(t, subject, gt.Ago(70*day)), issued(t, subject, gt.Now)
	during := old.staging(next).encode(map[string][]byte{"note": []byte("mine")})
	read, err := decode(during)
	require.NoError(t, err)
	require.Equal(t, next.serving.cert, read.next.cert)
	require.Equal(t, map[string][]byte{
		"ca": next.bundle, "cert": next.serving.cert, "key": next.serving.key, "note": []byte("mine"),
	}, next.encode(during))
}

func TestTheBundleDropsOnlyCAsThatHaveExpired(t *testing.T) {
	expired := issued(t, subject, gt.Ago(91*day))
	valid := issued(t, subject, gt.Ago(89*day))
	added := issued(t, subject, gt.Now)
	authorities, err := cert.ParseCertsPEM(added.bundle)
	require.NoError(t, err)
	bundle, err := expired.staging(valid).bundleWith(authorities[0], gt.Now)
	require.NoError(t, err)
	require.Equal(t, slices.Concat(added.bundle, valid.bundle), bundle)
}
