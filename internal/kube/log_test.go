package kube_test

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"

	"echelon.dev/echelon/internal/kube"
)

func TestClientGoReportsEveryErrorButACancellation(t *testing.T) {
	var log strings.Builder
	klog.SetSlogLogger(slog.New(kube.WithoutCancellations{Handler: slog.NewTextHandler(&log, nil)}))
	t.Cleanup(klog.ClearLogger)

	klog.FromContext(t.Context()).Error(context.Canceled, "cancelled")
	require.Empty(t, log.String())
	klog.FromContext(t.Context()).Error(io.ErrUnexpectedEOF, "broken")
	require.Contains(t, log.String(), "broken")
}
