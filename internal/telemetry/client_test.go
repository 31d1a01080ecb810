package telemetry_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/telemetry"
	gt "echelon.dev/echelon/test/grouptest"
)

const seconds = "0.005 0.01 0.025 0.05 0.1 0.25 0.5 1 2.5 5 10 25 50 100 +Inf"

var errUnreachable = errors.New("unreachable")

// answering returns a transport that answers with the status. For the status 0, it fails without an answer.
func answering(status int) telemetry.Transport {
	return func(*http.Request) (*http.Response, error) {
		if status == 0 {
			return nil, errUnreachable
		}
		return &http.Response{StatusCode: status, Body: http.NoBody}, nil
	}
}

func send(t *testing.T, transport http.RoundTripper, method, path string) error {
	t.Helper()
	request := httptest.NewRequestWithContext(t.Context(), method, "http://localhost"+path, nil)
	request.Header.Set(telemetry.ClusterHeader, "prod")
	reply, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	return reply.Body.Close()
}

// bounds lists the buckets of a histogram that has one series.
func bounds(t *testing.T, registry prometheus.Gatherer, histogram string) string {
	t.Helper()
	var all []string
	bound := regexp.MustCompile(`le="(.*?)"`)
	for _, series := range gt.Series(t, registry, histogram+"_bucket") {
		all = append(all, bound.FindStringSubmatch(series)[1])
	}
	return strings.Join(all, " ")
}

func TestAPIPathLabelsLeaveOutNamespaceAndObjectNames(t *testing.T) {
	for path, want := range map[string]string{
		"/api/v1/pods":                                       "core/v1/pods collection",
		"/api/v1/namespaces/prod/pods":                       "core/v1/pods collection",
		"/api/v1/namespaces/prod/pods/a-0":                   "core/v1/pods object",
		"/api/v1/namespaces/api/pods/apis":                   "core/v1/pods object",
		"/api/v1/namespaces":                                 "core/v1/namespaces collection",
		"/api/v1/namespaces/prod":                            "core/v1/namespaces object",
		"/apis/apps/v1/namespaces/prod/statefulsets/a/scale": "apps/v1/statefulsets object scale subresource",
		"/apis/example.com/v2/fleets/eu/status":              "example.com/v2/fleets object status subresource",
		"/k8s/clusters/c-1/apis/apps/v1/statefulsets/":       "apps/v1/statefulsets collection",
		"/apis/apps/v1":                                      "discovery",
		"/api":                                               "discovery",
		"/version":                                           "discovery",
		"":                                                   "discovery",
	} {
		require.Equal(t, want, telemetry.ParseAPIPath(path).String(), path)
	}
}

func TestRequestsToTheAPIServerAreMeasured(t *testing.T) {
	const name = "rollout_operator_kubernetes_api_client_request_duration_seconds"
	registry := prometheus.NewRegistry()
	transport := telemetry.NewClients(registry).API(answering(http.StatusConflict))
	for _, pod := range []string{"a-0", "a-1"} {
		require.NoError(t, send(t, transport, http.MethodDelete, "/api/v1/namespaces/prod/pods/"+pod))
	}
	require.Equal(t, []string{`{method="DELETE",path="core/v1/pods object",status_code="409"} 2`},
		gt.Series(t, registry, name+"_count"))
	require.Equal(t, seconds, bounds(t, registry, name))
}

func TestCallsToPodsAreMeasured(t *testing.T) {
	registry := prometheus.NewRegistry()
	clients := telemetry.NewClients(registry)
	require.NoError(t, send(t, clients.Pods(answering(http.StatusOK)), http.MethodPost, "/%ff"))
	require.NoError(t,
		send(t, clients.Pods(answering(http.StatusNetworkAuthenticationRequired)), http.MethodPost, "/prepare?now=1"))
	require.ErrorIs(t, send(t, clients.Pods(answering(0)), http.MethodPost, "/prepare"), errUnreachable)
	require.Equal(t, []string{
		`{method="POST",path="/?",status_code="200"} 1`,
		`{method="POST",path="/prepare",status_code="511"} 1`,
		`{method="POST",path="/prepare",status_code="error"} 1`,
	}, gt.Series(t, registry, "rollout_operator_pod_http_client_request_duration_seconds_count"))
	require.Equal(t, []string{`{method="/prepare",protocol="http",request_cluster="prod"} 1`},
		gt.Series(t, registry, "rollout_operator_client_invalid_cluster_validation_label_requests_total"))
}

func TestAPathLabelHasNoControlCharactersAndIsShort(t *testing.T) {
	registry := prometheus.NewRegistry()
	transport := telemetry.NewClients(registry).Pods(answering(http.StatusOK))
	require.NoError(t, send(t, transport, http.MethodPost, "/a%0D%C2%9B%E2%80%AE"+strings.Repeat("b", 2000)))
	families, err := registry.Gather()
	require.NoError(t, err)
	path := families[0].GetMetric()[0].GetLabel()[1].GetValue()
	require.Regexp(t, `^/a\\r\\u009b\\u202eb{200,253}\.\.\.$`, path)
}
