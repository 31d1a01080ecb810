package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/timing"
)

// Secrets is the part of the API that the certificate needs.
type Secrets interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.Secret, error)
	Create(ctx context.Context, secret *corev1.Secret, options metav1.CreateOptions) (*corev1.Secret, error)
	Update(ctx context.Context, secret *corev1.Secret, options metav1.UpdateOptions) (*corev1.Secret, error)
}

// SelfSigned keeps a certificate in a Secret that all operator replicas share. Every replica computes the same
// renewal times from the Secret, and the first write wins.
type SelfSigned struct {
	Subject
	Secrets Secrets
	Name    string
	// CAInjector injects the CA bundle into the webhook configurations. If it is nil, something else has to do that.
	CAInjector *CAInjector
	Log        *slog.Logger

	serving      atomic.Pointer[tls.Certificate]
	bundle       []byte
	trustedSince time.Time
}

// Certificate returns what to serve, once Start has returned.
func (s *SelfSigned) Certificate() *tls.Certificate { return s.serving.Load() }

// Start returns when there is a certificate, or after an error that only a person can fix.
func (s *SelfSigned) Start(ctx context.Context) error {
	for failures := 1; ; failures++ {
		_, err := s.sync(ctx, true)
		if err == nil || isPermanent(err) || ctx.Err() != nil {
			return err
		}
		s.Log.Warn("there is no certificate yet", "err", err)
		kube.Sleep(ctx, timing.Backoff(failures, kube.RecheckInterval), nil)
	}
}

// Run renews the certificate and injects its CA until the context ends.
func (s *SelfSigned) Run(ctx context.Context) {
	var needsInjection <-chan struct{}
	if s.CAInjector != nil {
		needsInjection = s.CAInjector.needsInjection
	}
	for failures, lastLogged := 0, ""; ctx.Err() == nil; {
		due, err := s.sync(ctx, false)
		// Another replica may have stored a newer bundle. So after a transient failure to read the Secret, nothing is
		// injected until it has been read again.
		if err == nil || isPermanent(err) {
			err = errors.Join(err, s.inject(ctx, &due))
		}
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			failures++
			if failures == 1 || err.Error() != lastLogged {
				lastLogged = err.Error()
				s.Log.Warn("the certificate's maintenance failed and will be tried again", "err", err)
			}
			due = timing.Earliest(due, time.Now().Add(timing.Backoff(failures, kube.RecheckInterval)))
		default:
			failures = 0
		}
		kube.Sleep(ctx, time.Until(due), needsInjection)
	}
}

// isPermanent reports whether only a person can fix the error.
func isPermanent(err error) bool { return errors.Is(err, errBroken) || apierrors.IsForbidden(err) }

// inject writes the CA bundle into the webhook configurations. If the bundle has just reached all of them, it sets
// due to now, so that the next change is planned again.
func (s *SelfSigned) inject(ctx context.Context, due *time.Time) error {
	if s.CAInjector == nil {
		return nil
	}
	everywhere, err := s.CAInjector.inject(ctx, s.bundle)
	if !everywhere {
		s.trustedSince = time.Time{}
	} else if s.trustedSince.IsZero() {
		s.trustedSince = time.Now()
		*due = time.Now()
	}
	return err
}

// sync makes the changes that are due, serves what the Secret then holds, and returns when the next change is due.
func (s *SelfSigned) sync(ctx context.Context, starting bool) (time.Time, error) {
	const attempts = 5
	var err error
	for range attempts {
		var due time.Time
		due, err = s.step(ctx, starting)
		if raced := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err); err != nil && !raced {
			break
		}
		if !due.IsZero() {
			return due, nil
		}
	}
	if err == nil {
		err = errors.New("the Secret changed again in every attempt")
	}
	return time.Time{}, fmt.Errorf("the certificate's Secret %s: %w", s.Name, err)
}

// step reads the Secret, and makes one change if one is due. It returns when the next change is due, or the zero time
// if it wrote to the Secret.
func (s *SelfSigned) step(ctx context.Context, starting bool) (time.Time, error) {
	secret, err := s.Secrets.Get(ctx, s.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret, err = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: s.Name}}, nil
	}
	if err != nil {
		return time.Time{}, err
	}
	c, err := decode(secret.Data)
	if err != nil {
		return time.Time{}, err
	}
	if c.bundle != nil && !bytes.Equal(c.bundle, s.bundle) {
		s.bundle, s.trustedSince = c.bundle, time.Time{}
	}
	now := time.Now()
	next, due := s.plan(c, starting, s.trustedSince, now)
	if due.After(now) {
		s.serving.Store(c.serving.Certificate)
		return due, nil
	}
	if c, err = s.apply(next, c); err != nil {
		return time.Time{}, err
	}
	secret.Data = c.encode(secret.Data)
	if secret.ResourceVersion == "" {
		_, err = s.Secrets.Create(ctx, secret, metav1.CreateOptions{})
	} else {
		_, err = s.Secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if err == nil {
		s.Log.Info(actionLogs[next], "secret", s.Name, "name", s.DNSName)
	}
	return time.Time{}, err
}

func (s *SelfSigned) apply(next action, c contents) (contents, error) {
	if next == activate {
		return contents{bundle: c.bundle, serving: c.next}, nil
	}
	k, err := newKeys()
	if err != nil {
		return c, err
	}
	ca, leaf, err := s.issue(k, time.Now())
	if err != nil {
		return c, err
	}
	c.next = leaf
	if next == reissue {
		c.serving, c.next = leaf, pair{}
	}
	c.bundle, err = c.bundleWith(ca, time.Now())
	return c, err
}
