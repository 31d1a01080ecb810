package server_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/server"
	"echelon.dev/echelon/internal/telemetry"
	gt "echelon.dev/echelon/test/grouptest"
)

var quiet = slog.New(slog.DiscardHandler)

// fixture is a router with the routes of server.Operations, one admission route and one status route.
type fixture struct {
	http.Handler
	registry *prometheus.Registry
	ready    bool
}

func newFixture(validation config.Validation) *fixture {
	f := &fixture{registry: prometheus.NewRegistry(), ready: true}
	ok := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	f.Handler = server.NewRouters(quiet, f.registry, nil, validation, "prod").
		Router(append(server.Operations(telemetry.ScrapeHandler(f.registry), func() bool { return f.ready }),
			server.Route{Path: "/admission/pod-eviction", Handler: ok}, server.Route{Path: "/status.json", Handler: ok})...)
	return f
}

func (f *fixture) get(t *testing.T, path string, header http.Header) *httptest.ResponseRecorder {
	t.Helper()
	reply, request := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil)
	request.Header = header
	f.ServeHTTP(reply, request)
	return reply
}

func TestRoutesAndTheirNamesInMetrics(t *testing.T) {
	for path, want := range map[string]string{
		"/ready":                    `route="ready",status_code="200"`,
		"/metrics":                  `route="metrics",status_code="200"`,
		"/debug/pprof/":             `route="debug_pprof",status_code="200"`,
		"/debug/pprof/cmdline":      `route="debug_pprof",status_code="200"`,
		"/debug/pprof/threadcreate": `route="debug_pprof",status_code="200"`,
		"/admission/pod-eviction":   `route="admission_pod_eviction",status_code="200"`,
		"/status.json":              `route="status_json",status_code="200"`,
		"/ready/now":                `route="other",status_code="404"`,
		"/pods/eviction":            `route="other",status_code="404"`,
	} {
		t.Run(path, func(t *testing.T) {
			f := newFixture(config.Validation{})
			f.get(t, path, nil)
			require.Equal(t, []string{`{method="GET",` + want + `,ws="false"} 1`},
				gt.Series(t, f.registry, "rollout_operator_request_duration_seconds_count"))
		})
	}
}

func TestTheReadyRouteFailsUntilTheOperatorIsReady(t *testing.T) {
	f := newFixture(config.Validation{})
	f.ready = false
	require.Equal(t, http.StatusInternalServerError, f.get(t, "/ready", nil).Code)
	f.ready = true
	require.Equal(t, http.StatusOK, f.get(t, "/ready", nil).Code)
	require.Contains(t, f.get(t, "/metrics", nil).Body.String(), `route="ready",status_code="500"`)
}

func TestClusterValidation(t *testing.T) {
	on := config.Validation{Enabled: true}
	excluding := config.Validation{Enabled: true, ExcludedPaths: []string{"elsewhere"}, ExcludedAgents: []string{"^curl/"}}
	from := func(cluster string) http.Header { return http.Header{"X-Cluster": {cluster}} }
	for name, tc := range map[string]struct {
		validation config.Validation
		path       string
		header     http.Header
		status     int
		counted    bool
	}{
		"nothing is checked when validation is off": {config.Validation{}, "/nowhere", from("test"), 404, false},
		"the correct cluster passes":                {on, "/nowhere", from("prod"), 404, false},
		"another cluster is refused":                {on, "/nowhere", from("test"), 511, true},
		"a request without the header is refused":   {on, "/nowhere", nil, 511, true},
		"soft validation only counts the request": {
			config.Validation{Enabled: true, Soft: true}, "/nowhere", from("test"), 404, true,
		},
		"probes are exempt":          {on, "/ready", nil, 200, false},
		"scrapes are exempt":         {on, "/metrics", nil, 200, false},
		"admission is exempt":        {on, "/admission/pod-eviction", nil, 200, false},
		"an excluded path is exempt": {excluding, "/elsewhere", nil, 404, false},
		"an excluded agent is exempt": {
			excluding, "/nowhere", http.Header{"User-Agent": {"curl/8"}}, 404, false,
		},
		"a request that matches no exclusion is refused": {
			excluding, "/nowhere", http.Header{"User-Agent": {"not curl/8"}}, 511, true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(tc.validation)
			require.Equal(t, tc.status, f.get(t, tc.path, tc.header).Code)
			require.Equal(t, tc.counted, len(gt.Series(t, f.registry, invalidRequests)) > 0)
		})
	}
}

const invalidRequests = "rollout_operator_server_invalid_cluster_validation_label_requests_total"

func TestCallersCannotAddSeriesThroughTheHeader(t *testing.T) {
	f := newFixture(config.Validation{Enabled: true})
	for _, cluster := range []string{"one", "two", "\xff"} {
		f.get(t, "/nowhere", http.Header{"X-Cluster": {cluster}})
	}
	require.Equal(t, []string{
		`{cluster_validation_label="prod",method="other",protocol="http",request_cluster_validation_label="other"} 3`,
	}, gt.Series(t, f.registry, invalidRequests))
}
