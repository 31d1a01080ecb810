package operator

import (
	"context"
	"errors"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/certs"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/telemetry"
)

// readOnly stands behind shadow mode's promise to write nothing. An access review stores nothing.
func readOnly(next http.RoundTripper) http.RoundTripper {
	return telemetry.Transport(func(request *http.Request) (*http.Response, error) {
		if request.Method != http.MethodGet && telemetry.ParseAPIPath(request.URL.Path).Resource != "selfsubjectaccessreviews" {
			return nil, errors.New("-dry-run allows no write")
		}
		return next.RoundTrip(request)
	})
}

type noEvents struct{}

func (noEvents) Emit(*group.Set, *group.Reason) {}

// unsaved serves the stored Secret until it needs a change, and keeps that change in memory.
type unsaved struct {
	certs.Secrets
	changed *corev1.Secret
}

func (u *unsaved) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.Secret, error) {
	if u.changed != nil {
		return u.changed, nil
	}
	return u.Secrets.Get(ctx, name, options)
}

func (u *unsaved) Create(ctx context.Context, secret *corev1.Secret, _ metav1.CreateOptions) (*corev1.Secret, error) {
	return u.Update(ctx, secret, metav1.UpdateOptions{})
}

func (u *unsaved) Update(_ context.Context, secret *corev1.Secret, _ metav1.UpdateOptions) (*corev1.Secret, error) {
	u.changed = secret
	return secret, nil
}
