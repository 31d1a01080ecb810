package liveness

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	grpchealth "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

// Every address here is a port on loopback that the test itself holds.

func portOf(address net.Addr) int32 { return int32(netip.MustParseAddrPort(address.String()).Port()) }

func podWith(handler corev1.ProbeHandler) *workload.Pod {
	return gt.Zone("a", 1).Pod(0, gt.Probed(handler)).Build().Pod(0)
}

func httpPod(server *httptest.Server, action corev1.HTTPGetAction) *workload.Pod {
	action.Port = intstr.FromInt32(portOf(server.Listener.Addr()))
	return podWith(corev1.ProbeHandler{HTTPGet: &action})
}

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func TestAnHTTPProbeJudgesAStatusAsTheKubeletDoes(t *testing.T) {
	for status, passes := range map[int]bool{200: true, 204: true, 304: true, 400: false, 404: false, 503: false} {
		t.Run(http.StatusText(status), func(t *testing.T) {
			server := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
			require.Equal(t, passes, Probe(t.Context(), httpPod(server, corev1.HTTPGetAction{})) == nil)
		})
	}
}

func TestWhatAnHTTPProbeSendsToThePodsIP(t *testing.T) {
	requests := make(chan *http.Request, 1)
	server := serve(t, func(_ http.ResponseWriter, r *http.Request) { requests <- r })
	_, port, err := net.SplitHostPort(server.Listener.Addr().String())
	require.NoError(t, err)
	podIP := "127.0.0.1:" + port
	headers := []corev1.HTTPHeader{{Name: "Host", Value: "db"}, {Name: "X-Token", Value: "a:b"}}
	for name, tc := range map[string]struct {
		action           corev1.HTTPGetAction
		host, uri, token string
	}{
		"the path and the query are kept": {
			corev1.HTTPGetAction{Path: "/a%2Fb?full=1"}, podIP, "/a%2Fb?full=1", ""},
		"a path gets its leading slash": {
			corev1.HTTPGetAction{Path: "ready"}, podIP, "/ready", ""},
		"the headers are kept": {
			corev1.HTTPGetAction{HTTPHeaders: headers}, "db", "/", "a:b"},
		"the probe's host is ignored": {
			corev1.HTTPGetAction{Host: "localhost"}, podIP, "/", ""},
		"a host inside the path is ignored": {
			corev1.HTTPGetAction{Path: "http://localhost:" + port + "/ready"}, podIP, "/ready", ""},
	} {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, Probe(t.Context(), httpPod(server, tc.action)))
			r := <-requests
			require.Equal(t, []string{http.MethodGet, tc.host, tc.uri, tc.token},
				[]string{r.Method, r.Host, r.RequestURI, r.Header.Get("X-Token")})
		})
	}
}

func TestAnHTTPProbeFollowsNoRedirect(t *testing.T) {
	var followed atomic.Bool
	target := serve(t, func(http.ResponseWriter, *http.Request) { followed.Store(true) })
	server := serve(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, target.URL, http.StatusFound) })
	require.NoError(t, Probe(t.Context(), httpPod(server, corev1.HTTPGetAction{})))
	require.False(t, followed.Load())
}

// Go never sends a request for loopback to a proxy from the environment, so no server here could show this.
func TestAnHTTPProbeUsesNoProxy(t *testing.T) { require.Nil(t, probeTransport.Proxy) }

func TestAnHTTPProbeDoesNotWaitForTheBody(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "the first part")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	require.NoError(t, Probe(t.Context(), httpPod(server, corev1.HTTPGetAction{})))
}

func TestAnHTTPProbeThatHangsEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	server := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	require.ErrorIs(t, Probe(ctx, httpPod(server, corev1.HTTPGetAction{})), context.Canceled)
}

func TestAnHTTPSProbeAcceptsASelfSignedCertificate(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	require.NoError(t, Probe(t.Context(), httpPod(server, corev1.HTTPGetAction{Scheme: corev1.URISchemeHTTPS})))
}

func TestATCPProbePassesOnlyIfThePortListens(t *testing.T) {
	at := func(address net.Addr) *workload.Pod {
		return podWith(corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(portOf(address))}})
	}
	listener := listen(t)
	require.NoError(t, Probe(t.Context(), at(listener.Addr())))

	// The client's end of a connection is a port that this test holds and that does not listen.
	client, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	require.NoError(t, err)
	defer func() { _ = client.Close() }()
	require.ErrorContains(t, Probe(t.Context(), at(client.LocalAddr())), "refused")
}

func TestAGRPCProbeAsksForItsService(t *testing.T) {
	listener, server, statuses := listen(t), grpc.NewServer(), health.NewServer()
	statuses.SetServingStatus("db", grpchealth.HealthCheckResponse_SERVING)
	statuses.SetServingStatus("draining", grpchealth.HealthCheckResponse_NOT_SERVING)
	grpchealth.RegisterHealthServer(server, statuses)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	probe := func(service *string) error {
		return Probe(t.Context(), podWith(corev1.ProbeHandler{
			GRPC: &corev1.GRPCAction{Port: portOf(listener.Addr()), Service: service},
		}))
	}
	require.NoError(t, probe(nil))
	require.NoError(t, probe(new("db")))
	require.ErrorContains(t, probe(new("draining")), "NOT_SERVING")
	require.ErrorContains(t, probe(new("unknown")), "NotFound")
}

func TestAPodWithoutAProbeGivesNoYes(t *testing.T) {
	require.ErrorContains(t, Probe(t.Context(), podWith(corev1.ProbeHandler{Exec: &corev1.ExecAction{}})), "no probe")
}
