package certs

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var secrets = corev1.Resource("secrets")

// replica is a SelfSigned with the one Secret that it reads and writes, on a simulated clock.
type replica struct {
	SelfSigned
	stored map[string][]byte
	writes int
	// failures are the errors of the next reads. rival is the data of a replica that wins the race to create the Secret.
	failures []error
	rival    map[string][]byte
}

func newReplica(stored map[string][]byte) *replica {
	r := &replica{stored: stored}
	r.Subject, r.Log = subject, quiet
	r.Secrets, r.Name = r, "tls"
	r.CAInjector = NewCAInjector(nil, nil, quiet)
	r.CAInjector.kinds = map[webhookKind]map[string]configuration{validating: nil, mutating: nil}
	return r
}

func (r *replica) Get(_ context.Context, name string, _ metav1.GetOptions) (_ *corev1.Secret, err error) {
	if len(r.failures) > 0 {
		err, r.failures = r.failures[0], r.failures[1:]
		return nil, err
	}
	if r.stored == nil {
		return nil, apierrors.NewNotFound(secrets, name)
	}
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "1"}, Data: r.stored}, nil
}

func (r *replica) Create(ctx context.Context, secret *corev1.Secret, _ metav1.CreateOptions) (*corev1.Secret, error) {
	if r.rival != nil {
		r.stored = r.rival
		return nil, apierrors.NewAlreadyExists(secrets, secret.Name)
	}
	return r.Update(ctx, secret, metav1.UpdateOptions{})
}

func (r *replica) Update(_ context.Context, secret *corev1.Secret, _ metav1.UpdateOptions) (*corev1.Secret, error) {
	r.stored = secret.Data
	r.writes++
	return secret, nil
}

func (r *replica) runFor(t *testing.T, d time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	r.Run(ctx)
}

func (r *replica) requireTrusted(t *testing.T) {
	t.Helper()
	require.NoError(t, verify(r.Certificate().Leaf, r.CAInjector.bundle, time.Now()))
}

func TestAValidSecretCostsNoWriteAndNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stored := issued(t, subject, time.Now())
		r := newReplica(stored.encode(nil))
		require.NoError(t, r.Start(t.Context()))
		r.runFor(t, 59*day)
		require.Equal(t, stored.serving.Leaf, r.Certificate().Leaf)
		require.Equal(t, stored.bundle, r.CAInjector.bundle)
		require.Zero(t, r.writes)
	})
}

func TestASecretThatNoClientWouldAcceptIsReissued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, stored := range map[string]map[string][]byte{
			"the Secret is absent":        nil,
			"the Secret has no data":      {},
			"the certificate has expired": issued(t, subject, time.Now().Add(-91*day)).encode(nil),
			"the certificate is for another name": issued(
				t, Subject{DNSName: "elsewhere", Lifetime: day}, time.Now(),
			).encode(nil),
			"the certificate is from another CA": contents{
				bundle:  issued(t, subject, time.Now()).bundle,
				serving: issued(t, subject, time.Now()).serving,
			}.encode(nil),
		} {
			r := newReplica(stored)
			require.NoError(t, r.Start(t.Context()), name)
			r.runFor(t, time.Hour)
			r.requireTrusted(t)
			require.Equal(t, 1, r.writes, name)
		}
	})
}

func TestTheLoserOfARaceServesTheWinnersCertificate(t *testing.T) {
	winner, r := issued(t, subject, time.Now()), newReplica(nil)
	r.rival = winner.encode(nil)
	require.NoError(t, r.Start(t.Context()))
	require.Equal(t, winner.serving.Leaf, r.Certificate().Leaf)
	require.Zero(t, r.writes)
}

func TestStartRetriesOnlyTransientErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(nil)
		r.failures = []error{apierrors.NewServiceUnavailable("starting"), errors.New("connection refused")}
		require.NoError(t, r.Start(t.Context()))

		r = newReplica(nil)
		r.failures = []error{apierrors.NewForbidden(secrets, "tls", errors.New("no"))}
		require.True(t, apierrors.IsForbidden(r.Start(t.Context())))

		r = newReplica(map[string][]byte{"cert": []byte("text")})
		require.ErrorContains(t, r.Start(t.Context()), "Secret tls: key ca is missing")
		require.Zero(t, r.writes)
	})
}

func TestARenewalInjectsItsCABeforeTheNewCertificateIsServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(issued(t, subject, time.Now()).encode(nil))
		require.NoError(t, r.Start(t.Context()))
		first := r.Certificate().Leaf

		r.runFor(t, 60*day-time.Second)
		require.Zero(t, r.writes)

		r.runFor(t, 30*time.Second)
		require.Equal(t, first, r.Certificate().Leaf)
		injected := r.CAInjector.bundle

		r.runFor(t, time.Minute)
		require.NotEqual(t, first, r.Certificate().Leaf)
		require.NoError(t, verify(r.Certificate().Leaf, injected, time.Now()))
		require.NoError(t, verify(first, r.CAInjector.bundle, time.Now()), "another replica may still serve the old one")

		r.runFor(t, 310*day)
		r.requireTrusted(t)
		require.Equal(t, 12, r.writes, "one renewal every 60 days")
	})
}

func TestABundleThatMayBeOutOfDateIsNotInjected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := issued(t, subject, time.Now())
		r := newReplica(old.encode(nil))
		require.NoError(t, r.Start(t.Context()))

		newer := issued(t, subject, time.Now())
		r.stored, r.failures = newer.encode(nil), []error{errors.New("connection refused")}
		r.runFor(t, time.Millisecond)
		require.Nil(t, r.CAInjector.bundle)
		r.runFor(t, time.Millisecond)
		require.Equal(t, newer.bundle, r.CAInjector.bundle)
	})
}

func TestASecretThatBreaksLaterLeavesTheCertificateInService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(issued(t, subject, time.Now()).encode(nil))
		require.NoError(t, r.Start(t.Context()))
		delete(r.stored, "key")
		r.runFor(t, time.Minute)
		r.requireTrusted(t)
		require.Zero(t, r.writes)
	})
}
