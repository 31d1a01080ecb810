package operator

import (
	"context"
	"errors"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/certs"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/telemetry"
	"echelon.dev/echelon/internal/workload"
)

// readOnly enforces that shadow mode writes nothing. It allows access reviews, because they store nothing.
func readOnly(next http.RoundTripper) http.RoundTripper {
	return telemetry.Transport(func(request *http.Request) (*http.Response, error) {
		if request.Method != http.MethodGet &&
			!strings.HasSuffix(telemetry.ParseAPIPath(request.URL.Path).Resource, "subjectaccessreviews") {
			return nil, errors.New("-dry-run allows no write")
		}
		return next.RoundTrip(request)
	})
}

type noEvents struct{}

func (noEvents) Emit(*workload.Workload, *reason.Reason) {}

// inMemorySecrets returns the stored Secret until that needs a change, and keeps the change in memory only.
type inMemorySecrets struct {
	certs.Secrets
	changed *corev1.Secret
}

func (s *inMemorySecrets) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.Secret, error) {
	if s.changed != nil {
		return s.changed, nil
	}
	return s.Secrets.Get(ctx, name, options)
}

func (s *inMemorySecrets) Create(
	ctx context.Context, secret *corev1.Secret, _ metav1.CreateOptions,
) (*corev1.Secret, error) {
	return s.Update(ctx, secret, metav1.UpdateOptions{})
}

func (s *inMemorySecrets) Update(
	_ context.Context, secret *corev1.Secret, _ metav1.UpdateOptions,
) (*corev1.Secret, error) {
	s.changed = secret
	return secret, nil
}
