package ledgerstore

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var (
	configMaps = corev1.Resource("configmaps")
	notFound   = apierrors.NewNotFound(configMaps, "x")
	exists     = apierrors.NewAlreadyExists(configMaps, "x")
	conflict   = apierrors.NewConflict(configMaps, "x", errors.New("changed"))
	forbidden  = apierrors.NewForbidden(configMaps, "x", errors.New("no"))
	timedOut   = apierrors.NewTimeoutError("etcd is slow", 0)
)

// exchange is a request that a test expects, with its answer. A write that succeeds returns what was sent.
type exchange struct {
	verb string
	data map[string]string
	err  error
}

// script fails its test on any request other than the next one, and if one is left over.
type script struct {
	t       *testing.T
	left    []exchange
	written []*corev1.ConfigMap
}

func expect(t *testing.T, exchanges ...exchange) *script {
	t.Helper()
	s := &script{t: t, left: exchanges}
	t.Cleanup(func() { require.Empty(t, s.left, "requests that were not made") })
	return s
}

func (s *script) in(string) ConfigMaps { return s }

func (s *script) next(verb string) exchange {
	require.NotEmpty(s.t, s.left, "an unexpected %s", verb)
	next := s.left[0]
	require.Equal(s.t, next.verb, verb)
	s.left = s.left[1:]
	return next
}

func (s *script) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.ConfigMap, error) {
	next := s.next("get")
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: "7", Labels: map[string]string{"team": "storage"}},
		Data:       next.data,
	}, next.err
}

func (s *script) Create(
	_ context.Context, object *corev1.ConfigMap, _ metav1.CreateOptions,
) (*corev1.ConfigMap, error) {
	s.written = append(s.written, object)
	return object, s.next("create").err
}

func (s *script) Update(
	_ context.Context, object *corev1.ConfigMap, _ metav1.UpdateOptions,
) (*corev1.ConfigMap, error) {
	s.written = append(s.written, object)
	return object, s.next("update").err
}
