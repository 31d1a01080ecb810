// Package server serves the operator's two HTTP ports.
package server

import (
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/gorilla/mux"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/telemetry"
)

// Route is a handler with its path. A path that ends in * is a prefix.
type Route struct {
	Path    string
	Handler http.Handler
}

// Routers makes the routers of both ports, which share their metrics.
type Routers struct {
	log        *slog.Logger
	metrics    *telemetry.Servers
	tracing    *telemetry.Tracing
	validation config.Validation
	agents     []*regexp.Regexp
	cluster    string
	invalid    *prometheus.CounterVec
}

// NewRouters registers the metrics. cluster is the value that the X-Cluster header must have.
func NewRouters(
	log *slog.Logger, registerer prometheus.Registerer, tracing *telemetry.Tracing, validation config.Validation,
	cluster string,
) *Routers {
	r := &Routers{
		log: log, metrics: telemetry.NewServers(registerer), tracing: tracing, validation: validation, cluster: cluster,
		invalid: promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{
			Name: "rollout_operator_server_invalid_cluster_validation_label_requests_total",
			Help: "Requests whose X-Cluster header was missing or wrong.",
		}, []string{"protocol", "method", "cluster_validation_label", "request_cluster_validation_label"}),
	}
	for _, pattern := range validation.ExcludedAgents {
		r.agents = append(r.agents, regexp.MustCompile(pattern))
	}
	return r
}

var routeName = strings.NewReplacer("/", "_", "-", "_", ".", "_")

// Router serves the routes, and 404 for any other path. Only those other paths are subject to
// cluster validation, since neither the API server nor a probe or a browser can name the cluster.
func (r *Routers) Router(routes ...Route) http.Handler {
	router := mux.NewRouter()
	router.NotFoundHandler = r.metrics.Measure("other", r.validate(http.NotFoundHandler()))
	for _, route := range routes {
		path, isPrefix := strings.CutSuffix(route.Path, "*")
		name, handler := routeName.Replace(strings.Trim(path, "/")), route.Handler
		if strings.HasPrefix(name, "admission") {
			handler = r.tracing.Handler(name, handler)
		}
		handler = r.metrics.Measure(name, handler)
		if isPrefix {
			router.PathPrefix(path).Handler(handler)
		} else {
			router.Handle(path, handler)
		}
	}
	return router
}

func (r *Routers) validate(next http.Handler) http.Handler {
	if !r.validation.Enabled {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		requested := request.Header.Get(telemetry.ClusterHeader)
		if requested != r.cluster && !r.excluded(request) {
			// The caller chooses the header's value, so it must not become a label value and add series.
			label := "other"
			if requested == "" {
				label = ""
			}
			r.invalid.WithLabelValues("http", "other", r.cluster, label).Inc()
			r.log.Warn("a request names another cluster",
				"path", display.Truncate(request.URL.Path), "want", r.cluster, "got", display.Truncate(requested))
			if !r.validation.Soft {
				http.Error(w, "set the header "+telemetry.ClusterHeader+" to the operator's namespace",
					http.StatusNetworkAuthenticationRequired)
				return
			}
		}
		next.ServeHTTP(w, request)
	})
}

func (r *Routers) excluded(request *http.Request) bool {
	isRequestPath := func(path string) bool {
		return strings.Trim(path, "/") == strings.Trim(request.URL.Path, "/")
	}
	return slices.ContainsFunc(r.validation.ExcludedPaths, isRequestPath) ||
		slices.ContainsFunc(r.agents, func(agent *regexp.Regexp) bool { return agent.MatchString(request.UserAgent()) })
}
