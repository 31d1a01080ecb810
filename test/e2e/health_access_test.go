package e2e

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

// tenantGateway puts TLS, a tenant, a token and a key in front of a server. It repeats a token that it refuses.
func tenantGateway(t *testing.T, address, token, key string) *httptest.Server {
	t.Helper()
	target, err := url.Parse(address)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	gateway := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch sent := r.Header.Get("Authorization"); {
		case r.Header.Get("X-Scope-OrgID") != "a|b" || r.Header.Get("X-Api-Key") != key:
			w.WriteHeader(http.StatusUnauthorized)
		case sent != "Bearer "+token:
			w.WriteHeader(http.StatusBadRequest)
			_, _ = fmt.Fprintf(w, `{"status": "error", "error": %q}`, sent+" has expired") //nolint:gosec // no browser reads it
		default:
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(gateway.Close)
	return gateway
}

func TestHealthQueriesUseTheChartsSecretAndFollowItsRotation(t *testing.T) {
	n := namespace(t)
	const secret = "swordfish"
	zones := bed.Zones{n.Zone("db", "a", 1, bed.Annotation(settings.KeyHealthQuery, "vector(1)"))}.Settled()
	gateway := tenantGateway(t, n.StartPrometheus().URL, "new-"+secret, "key-"+secret)
	pod := rendered[appsv1.Deployment](t, renderChart(t, n, `
webhooks: {enabled: false}
prometheus:
  url: `+gateway.URL+`
  headers: {X-Scope-OrgID: "a|b"}
  secret: {name: mimir, tokenKey: jwt, caKey: root.pem, headerKeys: {X-Api-Key: "1"}}`),
		"Deployment/echelon").Spec.Template.Spec
	volume, mount, dir := pod.Volumes[0], pod.Containers[0].VolumeMounts[0], t.TempDir()
	require.Equal(t, volume.Name, mount.Name)
	require.Equal(t, "mimir", volume.Secret.SecretName)
	require.Empty(t, mount.SubPath, "the kubelet never updates such a mount")
	var flags []string
	for _, arg := range pod.Containers[0].Args {
		flags = append(flags, strings.Replace(arg, mount.MountPath, dir, 1))
	}

	t.Log("without the files, the operator does not start")
	failed := n.Run(bed.Launch{Flags: flags})
	require.Equal(t, 1, failed.Wait())
	require.Contains(t, failed.Log(), "-prometheus.header-file for X-Api-Key")

	// This is the kubelet's part.
	mountWith := func(token string) {
		data := map[string][]byte{"jwt": []byte(token), "1": []byte("key-" + secret),
			"root.pem": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: gateway.Certificate().Raw})}
		for _, item := range volume.Secret.Items {
			require.NoError(t, os.WriteFile(filepath.Join(dir, item.Path), data[item.Key], 0o600))
		}
	}
	mountWith("old-" + secret)
	operator := n.Start(flags...)
	zones.Deploy("app:v2")
	zones[0].AwaitEvent(reason.Unhealthy, "Bearer [hidden] has expired")
	_, report := operator.Get("/status.json")
	require.Contains(t, report, "has expired")

	mountWith("new-" + secret)
	zones[0].AwaitEvent(reason.RolloutComplete)
	require.NotContains(t, fmt.Sprint(report, operator.Log(), n.Events(), flags), secret)
	require.NotContains(t, n.Kubectl("get", "configmaps", "-o=yaml"), secret)
}
