package webhook

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/panics"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

// Cluster is the cache, together with the reads that bypass it.
type Cluster interface {
	Workload(namespace, name string) *workload.Workload
	WorkloadKinds() []schema.GroupResource
	Selecting(pod *workload.Pod) *workload.Workload
	WorkloadsIn(namespace string) []*workload.Workload
	WithDefaults(w *workload.Workload) *workload.Workload
	RolloutGroupsIn(namespace string) []group.Key
	Numbered(resource schema.GroupResource) discovery.NumberedAdapter
	Owner(namespace string, owner types.UID) *workload.Workload
	GetOwner(ctx context.Context, namespace, zone string, owner types.UID) (*workload.Workload, error)
	GetNamesake(ctx context.Context, pod *workload.Pod) (*workload.Workload, error)
	Pod(namespace, name string) *workload.Pod
	Budgets(namespace string) *group.Snapshot
	Selected(pod *workload.Pod) []group.Key
	Adoptable(ctx context.Context, namespace, name, selector string) ([]int, error)
	GetWorkload(ctx context.Context, namespace, name string) (*workload.Workload, error)
	GetPod(ctx context.Context, namespace, name string) (*workload.Pod, error)
}

// Parents reads the objects behind /scale. discovery.Layer implements it.
type Parents interface {
	Replicas(ctx context.Context, resource schema.GroupVersionResource, old, next []byte) (from, to *int, err error)
	ReplicasPointer(ctx context.Context, resource schema.GroupVersionResource) (string, error)
	Parent(
		ctx context.Context, resource schema.GroupVersionResource, namespace, name string,
	) (*metav1.PartialObjectMetadata, error)
}

// References reads a reference from the API server. discovery.Layer implements it.
type References interface {
	Confirm(ctx context.Context, namespace string, ref settings.Ref) group.Reading
}

// Webhooks makes the decisions of the admission webhooks. It is safe for concurrent use.
type Webhooks struct {
	Cluster       Cluster
	Parents       Parents
	References    References
	Guard         *guard.Guard
	AccessReviews AccessReviews
	Approvals     Approvals
	Copies        Copies
	Metrics       *Metrics
	Log           *slog.Logger
	// Namespaces are those in the cache; "" stands for all.
	Namespaces []string
	// Synced is closed once the cache is filled.
	Synced <-chan struct{}
	// Shadow treats every request as a dry run, and admits it whatever the verdict.
	Shadow bool

	drains drainDetector
}

// Routes returns each webhook's decision function by the last part of its URL path.
func (h *Webhooks) Routes() map[string]Decide {
	routes := map[string]Decide{
		"no-downscale":      h.noDownscale,
		"prepare-downscale": h.growingVolumes(h.prepareDownscale),
		"grow-volumes":      h.growingVolumes(allowAll),
		"pod-eviction":      h.podEviction,
		"zpdb-validation":   validateBudget,
		"rollout-group":     h.validateRolloutGroup,
		"no-delete":         h.unlessRecreating(noDelete),
		"guard-deletes":     h.guardDeletes,
	}
	for name, decide := range routes {
		routes[name] = h.wrap(name, decide)
	}
	return routes
}

// wrap adds what all the webhooks share: shadow mode, recovery from panics, and the logging of denials.
func (h *Webhooks) wrap(webhook string, decide Decide) Decide {
	return func(ctx context.Context, r *Request) *Response {
		if h.Shadow {
			r.DryRun = new(true)
		}
		response := denyOnPanic(ctx, decide, r)
		if response.Patch != nil && h.Shadow {
			return allow("Echelon runs with -dry-run, and would answer: " + response.Warnings[0])
		}
		if response.Allowed {
			return response
		}
		level := slog.LevelInfo
		if response.Result.Code == http.StatusTooManyRequests && !h.Shadow {
			level = slog.LevelDebug // A drain causes hundreds of these.
		}
		h.Log.Log(ctx, level, "denied a request", "webhook", webhook,
			"namespace", display.Truncate(r.Namespace), "name", display.Truncate(r.Name),
			"user", display.Truncate(r.UserInfo.Username), "shadow", h.Shadow, "cause", response.Result.Message)
		if h.Shadow {
			return allow("Echelon runs with -dry-run, and would deny this: " + response.Result.Message)
		}
		return response
	}
}

// denyOnPanic calls decide, and denies the request if that panics. If the webhook call failed instead, failurePolicy
// Ignore would admit the request.
func denyOnPanic(ctx context.Context, decide Decide, r *Request) (response *Response) {
	err := panics.Catch(func() error {
		response = decide(ctx, r)
		return nil
	})
	if err == nil {
		return response
	}
	code := http.StatusInternalServerError
	if r.SubResource == "eviction" {
		code = http.StatusTooManyRequests // A drain retries on this status.
	}
	return deny(code, "%s cannot be checked now: %s; try again", describe(r), display.Printable(err.Error()))
}

func (h *Webhooks) serves(namespace string) bool {
	return h.Namespaces[0] == "" || slices.Contains(h.Namespaces, namespace)
}

func (h *Webhooks) awaitCache(ctx context.Context) error {
	select {
	case <-h.Synced:
		return nil
	case <-ctx.Done():
		return errors.New("the operator is still starting")
	}
}

// decode reads the workload in a review, with what its RolloutGroup gives it.
func (h *Webhooks) decode(r *Request, object []byte) (*workload.Workload, *metav1.LabelSelector, error) {
	w, selector, err := h.numbered(r).Decode(r.Namespace, object)
	if err != nil {
		return nil, nil, err
	}
	return h.Cluster.WithDefaults(w), selector, nil
}

func dryRun(r *Request) bool { return r.DryRun != nil && *r.DryRun }

func validateBudget(_ context.Context, r *Request) *Response {
	if len(r.Object.Raw) == 0 && r.Operation == "DELETE" {
		return allow()
	}
	b, err := zpdb.Decode(r.Object.Raw)
	if err != nil {
		return deny(http.StatusBadRequest, "%s %s/%s is invalid: %v",
			zpdb.Kind, display.Printable(r.Namespace), display.Printable(r.Name), err)
	}
	return allow(b.Warnings...)
}

// Metrics counts the budgets' verdicts.
type Metrics struct {
	verdicts *prometheus.CounterVec
	inflight prometheus.Gauge
}

// NewMetrics registers the metrics.
func NewMetrics(registerer prometheus.Registerer) *Metrics {
	factory := promauto.With(registerer)
	return &Metrics{
		verdicts: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "rollout_operator_zpdb_eviction_requests_total",
			Help: "Verdicts of the zone-aware budgets on evictions and restarts.",
		}, []string{"reason", "status"}),
		inflight: factory.NewGauge(prometheus.GaugeOpts{
			Name: "rollout_operator_zpdb_inflight_eviction_requests",
			Help: "Evictions being decided.",
		}),
	}
}

// Count counts one verdict.
func (m *Metrics) Count(verdict budget.Verdict) {
	m.verdicts.WithLabelValues(verdict.Label(), strconv.Itoa(verdict.Status())).Inc()
}
