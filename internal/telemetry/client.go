// Package telemetry measures and traces Echelon's HTTP traffic, in and out.
package telemetry

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"echelon.dev/echelon/internal/display"
)

// ClusterHeader names the namespace that a request is meant for.
const ClusterHeader = "X-Cluster"

var secondsBuckets = slices.Concat(prometheus.DefBuckets, []float64{25, 50, 100})

// Transport is a function that serves as an http.RoundTripper.
type Transport func(*http.Request) (*http.Response, error)

// RoundTrip calls the function.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) { return t(request) }

// Clients measures outgoing requests.
type Clients struct {
	api, pods    *prometheus.HistogramVec
	wrongCluster *prometheus.CounterVec
}

// NewClients registers the metrics.
func NewClients(registerer prometheus.Registerer) *Clients {
	factory, labels := promauto.With(registerer), []string{"path", "method", "status_code"}
	return &Clients{
		api: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "rollout_operator_kubernetes_api_client_request_duration_seconds",
			Help:    "How long requests to the API server take.",
			Buckets: secondsBuckets,
		}, labels),
		pods: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "rollout_operator_pod_http_client_request_duration_seconds",
			Help:    "How long calls to pods take.",
			Buckets: secondsBuckets,
		}, labels),
		wrongCluster: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "rollout_operator_client_invalid_cluster_validation_label_requests_total",
			Help: "Requests that a server refused for their X-Cluster header.",
		}, []string{"method", "protocol", "request_cluster"}),
	}
}

// API measures requests to the API server.
func (c *Clients) API(next http.RoundTripper) http.RoundTripper {
	return c.measure(next, c.api, func(path string) string { return ParseAPIPath(path).String() })
}

// Pods measures calls to pods.
func (c *Clients) Pods(next http.RoundTripper) http.RoundTripper {
	return c.measure(next, c.pods, func(path string) string { return strings.ToValidUTF8(path, "?") })
}

func (c *Clients) measure(
	next http.RoundTripper, duration *prometheus.HistogramVec, label func(path string) string,
) http.RoundTripper {
	return Transport(func(request *http.Request) (*http.Response, error) {
		began, path, status := time.Now(), display.Printable(label(request.URL.Path)), "error"
		reply, err := next.RoundTrip(request)
		if err == nil {
			status = strconv.Itoa(reply.StatusCode)
			if reply.StatusCode == http.StatusNetworkAuthenticationRequired {
				c.wrongCluster.WithLabelValues(path, "http", request.Header.Get(ClusterHeader)).Inc()
			}
		}
		duration.WithLabelValues(path, request.Method, status).Observe(time.Since(began).Seconds())
		return reply, err
	})
}

// APIPath is the path of a request to the API server, without the names of the namespace and the object.
type APIPath struct {
	Group, Version, Resource, Subresource string
	Object                                bool
}

// ParseAPIPath parses the path of a request to the API server. It skips any prefix that a proxy has added.
func ParseAPIPath(path string) APIPath {
	parts := strings.Split(strings.Trim(path, "/"), "/")
	switch root := slices.IndexFunc(parts, func(part string) bool { return part == "api" || part == "apis" }); {
	case root < 0:
		return APIPath{}
	case parts[root] == "api":
		parts = append([]string{"core"}, parts[root+1:]...)
	default:
		parts = parts[root+1:]
	}
	if len(parts) < 3 {
		return APIPath{}
	}
	rest := parts[2:]
	if rest[0] == "namespaces" && len(rest) > 2 {
		rest = rest[2:]
	}
	apiPath := APIPath{Group: parts[0], Version: parts[1], Resource: rest[0], Object: len(rest) > 1}
	if len(rest) > 2 {
		apiPath.Subresource = rest[2]
	}
	return apiPath
}

func (apiPath APIPath) String() string {
	resource := apiPath.Group + "/" + apiPath.Version + "/" + apiPath.Resource
	switch {
	case apiPath.Resource == "":
		return "discovery"
	case apiPath.Subresource != "":
		return resource + " object " + apiPath.Subresource + " subresource"
	case apiPath.Object:
		return resource + " object"
	}
	return resource + " collection"
}
