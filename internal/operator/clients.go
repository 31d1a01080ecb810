package operator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/telemetry"
	"echelon.dev/echelon/internal/version"
)

// loadClientConfig finds the API server. It also fills in the operator's own namespace if the flags do not set it.
func loadClientConfig(k *config.Kubernetes) (*rest.Config, error) {
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: k.ConfigFile},
		&clientcmd.ConfigOverrides{ClusterInfo: clientcmdapi.Cluster{Server: k.URL}})
	api, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("this is no pod with a service account; set -kubernetes.config-file or -kubernetes.api-url")
	}
	if err == nil && k.Home == "" {
		k.Home, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, fmt.Errorf("finding the API server: %w", err)
	}
	api.UserAgent = version.UserAgent()
	api.QPS = -1 // withRateLimit replaces client-go's rate limiter
	// The API server is near, and compressing lists costs it more than sending them.
	api.DisableCompression = true
	return api, closeSilentConnections(api)
}

type laneKey struct{}

// withRateLimitLane gives the requests of a context a rate limit of their own, separate from the controller's.
func withRateLimitLane(ctx context.Context, lane string) context.Context {
	return context.WithValue(ctx, laneKey{}, lane)
}

// withRateLimit applies -kubernetes.client-qps to each API group in each lane.
func withRateLimit(next http.RoundTripper, k config.Kubernetes, registerer prometheus.Registerer) http.RoundTripper {
	limited := promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{
		Name: "rollout_operator_kubernetes_api_client_rate_limited_requests_total",
		Help: "Requests that -kubernetes.client-qps delayed or refused.",
	}, []string{"api_group"})
	if k.QPS <= 0 {
		return next
	}
	var limiters sync.Map // by lane and API group
	return telemetry.Transport(func(request *http.Request) (*http.Response, error) {
		lane, _ := request.Context().Value(laneKey{}).(string)
		apiGroup := telemetry.ParseAPIPath(request.URL.Path).Group
		stored, _ := limiters.LoadOrStore([2]string{lane, apiGroup}, rate.NewLimiter(rate.Limit(k.QPS), k.Burst))
		if limiter, _ := stored.(*rate.Limiter); !limiter.Allow() {
			limited.WithLabelValues(apiGroup).Inc()
			if err := limiter.Wait(request.Context()); err != nil {
				return nil, fmt.Errorf("-kubernetes.client-qps: %w", err)
			}
		}
		return next.RoundTrip(request)
	})
}

// withHeaderAndTimeout adds the header that names the cluster to every request, and sets a timeout on every request
// that is not a watch.
func withHeaderAndTimeout(next http.RoundTripper, k config.Kubernetes) http.RoundTripper {
	timed := &http.Client{
		Transport:     next,
		Timeout:       k.Timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return telemetry.Transport(func(request *http.Request) (*http.Response, error) {
		request = request.Clone(request.Context())
		request.Header.Set(telemetry.ClusterHeader, k.Home)
		if request.URL.Query().Has("watch") {
			return next.RoundTrip(request)
		}
		reply, err := timed.Do(request) //nolint:gosec // the URL is the API server's
		return reply, errors.Unwrap(err)
	})
}
