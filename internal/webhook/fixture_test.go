package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/workload/statefulset"
	gt "echelon.dev/echelon/test/grouptest"
)

var (
	plain, other = gt.Zone("a", 3), gt.Zone("b", 3)
	guardedZone  = plain.Preparing()
)

// fixture is the webhooks in front of one group that never changes, with ledgers in memory.
type fixture struct {
	podcall.Pods // The webhooks call only Prepare and Cancel.
	*Webhooks
	view     *group.Snapshot
	registry *prometheus.Registry
	// readErr fails every read that bypasses the cache, and refusing names a pod that cannot be prepared.
	readErr  error
	refusing string
	reading  group.Reading
	// adoptable is the ordinals of the pods that any new StatefulSet would adopt.
	adoptable []int

	mu    sync.Mutex
	calls []string
}

func newFixture(given gt.Given) *fixture {
	fx, synced := &fixture{view: given.Snapshot(), registry: prometheus.NewRegistry()}, make(chan struct{})
	close(synced)
	ledgers := ledgerstore.NewStore(nil, noConfigMaps{}, true)
	stored := ledgerstore.Copy{ID: ledgerstore.OfGroup(fx.view.Key)}
	if err := ledgers.Swap(context.Background(), stored, fx.view.Ledger); err != nil {
		panic(err)
	}
	fx.Webhooks = &Webhooks{
		Cluster: fx, Parents: fx, References: fx, Metrics: NewMetrics(fx.registry),
		Log: quiet, Namespaces: []string{gt.Namespace}, Synced: synced,
		Guard: &guard.Guard{Cluster: fx, Ledgers: ledgers, Calls: podcall.Engine{Pods: fx}, Changed: func(group.Key) {}},
	}
	return fx
}

type noConfigMaps struct{ ledgerstore.Permissions }

func (noConfigMaps) Missing(context.Context, kube.Permission) bool { return true }

func (fx *fixture) Snapshot(group.Key, ...ledger.Member) *group.Snapshot { return new(*fx.view) }

func (fx *fixture) Budgets(string) *group.Snapshot { return fx.view }

func (fx *fixture) Live(context.Context, group.Key, ...ledger.Member) (*group.Snapshot, error) {
	return new(*fx.view), fx.readErr
}

func (fx *fixture) Selected(pod *workload.Pod) []group.Key {
	if len(fx.view.Covering(pod)) == 0 {
		return nil
	}
	return []group.Key{fx.view.Key}
}

func (fx *fixture) Adoptable(context.Context, string, string, string) ([]int, error) {
	return fx.adoptable, fx.readErr
}

func (fx *fixture) Workload(_, name string) *workload.Workload {
	if z := fx.view.Zone(name); z != nil {
		return z.Workload
	}
	return nil
}

func (fx *fixture) WorkloadsIn(string) (workloads []*workload.Workload) {
	for _, z := range fx.view.RelevantZones() {
		workloads = append(workloads, z.Workload)
	}
	return workloads
}

func (fx *fixture) RolloutGroupsIn(string) []group.Key {
	if fx.view.RolloutGroup == nil {
		return nil
	}
	return []group.Key{fx.view.Key}
}

func (fx *fixture) WithDefaults(w *workload.Workload) *workload.Workload {
	if g := fx.view.RolloutGroup; g != nil {
		return rolloutgroup.Groups{g.Name: g}.Apply(w)
	}
	return w
}

func (*fixture) Numbered(resource schema.GroupResource) discovery.NumberedAdapter {
	if resource == workload.StatefulSets {
		return statefulset.Adapter{}
	}
	return nil
}

func (fx *fixture) Owner(_ string, owner types.UID) *workload.Workload {
	for _, z := range fx.view.Zones {
		if z.UID == owner {
			return z.Workload
		}
	}
	return nil
}

func (fx *fixture) GetOwner(ctx context.Context, namespace, zone string, owner types.UID) (*workload.Workload, error) {
	if w := fx.Owner(namespace, owner); w != nil || owner == "" {
		return w, nil
	}
	_, err := fx.GetWorkload(ctx, namespace, zone)
	return nil, err
}

func (fx *fixture) GetNamesake(ctx context.Context, pod *workload.Pod) (*workload.Workload, error) {
	return fx.GetWorkload(ctx, pod.Namespace, workload.NameOf(pod.Name))
}

func (*fixture) WorkloadKinds() []schema.GroupResource {
	return []schema.GroupResource{workload.StatefulSets}
}

func (*fixture) Selecting(*workload.Pod) *workload.Workload { return nil }

func (*fixture) ReplicasPointer(context.Context, schema.GroupVersionResource) (string, error) {
	return "/spec/replicas", nil
}

func (fx *fixture) Pod(_, name string) *workload.Pod {
	_, pod := fx.view.Find(name)
	return pod
}

func (fx *fixture) GetWorkload(_ context.Context, namespace, name string) (*workload.Workload, error) {
	return fx.Workload(namespace, name), fx.readErr
}

func (fx *fixture) GetPod(_ context.Context, namespace, name string) (*workload.Pod, error) {
	return fx.Pod(namespace, name), fx.readErr
}

func (fx *fixture) Confirm(context.Context, string, settings.Ref) group.Reading { return fx.reading }

// Replicas treats every kind as built in, so that the scale layer needs no CRD.
func (*fixture) Replicas(
	ctx context.Context, _ schema.GroupVersionResource, old, next []byte,
) (from, to *int, err error) {
	return new(discovery.Layer).Replicas(ctx, schema.GroupVersionResource{}, old, next)
}

func (fx *fixture) Parent(
	context.Context, schema.GroupVersionResource, string, string,
) (*metav1.PartialObjectMetadata, error) {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Labels: fx.view.Zones[0].Labels.Map()}}, fx.readErr
}

func (fx *fixture) Prepare(_ context.Context, w *workload.Workload, ordinal int, _ string) error {
	fx.note("POST " + w.PodName(ordinal))
	if w.PodName(ordinal) == fx.refusing {
		return gt.ErrBroken
	}
	return nil
}

func (fx *fixture) Cancel(_ context.Context, w *workload.Workload, ordinal int, _ string) error {
	fx.note("DELETE " + w.PodName(ordinal))
	return nil
}

func (fx *fixture) note(call string) {
	fx.mu.Lock()
	defer fx.mu.Unlock()
	fx.calls = append(fx.calls, call)
	slices.Sort(fx.calls)
}

func (fx *fixture) ledger() ledger.Ledger { return fx.Guard.Peek(fx.view.Key).Ledger }

// ask returns an answer like "allowed", "allowed: <warnings>" or "denied 429: <message>".
func (fx *fixture) ask(t *testing.T, route string, r *Request) string {
	t.Helper()
	response := fx.Routes()[route](t.Context(), r)
	switch {
	case !response.Allowed:
		return fmt.Sprintf("denied %d: %s", response.Result.Code, response.Result.Message)
	case response.Patch != nil:
		return fmt.Sprintf("patched %s: %s", response.Patch, strings.Join(response.Warnings, "; "))
	}
	return strings.TrimSuffix("allowed: "+strings.Join(response.Warnings, "; "), ": ")
}

const allowed = "^allowed$"

func raw(tb testing.TB, object any) runtime.RawExtension {
	tb.Helper()
	text, err := json.Marshal(object)
	require.NoError(tb, err)
	return runtime.RawExtension{Raw: text}
}

func change(tb testing.TB, name string, old, next any) *Request {
	tb.Helper()
	return &Request{
		Operation: "UPDATE", Resource: metav1.GroupVersionResource{Group: "apps", Version: "v1", Resource: "statefulsets"},
		Namespace: gt.Namespace, Name: name, OldObject: raw(tb, old), Object: raw(tb, next),
	}
}

func update(tb testing.TB, zone gt.ZoneBuilder, to int) *Request {
	tb.Helper()
	return change(tb, zone.StatefulSet().Name, zone.StatefulSet(), zone.Resized(to).StatefulSet())
}

func scale(tb testing.TB, name string, from, to int32) *Request {
	tb.Helper()
	of := func(replicas int32) autoscalingv1.Scale {
		return autoscalingv1.Scale{
			ObjectMeta: metav1.ObjectMeta{UID: gt.Zone(name, 0).StatefulSet().UID},
			Spec:       autoscalingv1.ScaleSpec{Replicas: replicas},
		}
	}
	return with(change(tb, name, of(from), of(to)), func(r *Request) { r.SubResource = "scale" })
}

func eviction(pod string) *Request {
	return &Request{Operation: "CREATE", SubResource: "eviction", Namespace: gt.Namespace, Name: pod}
}

// deletion returns a DELETE request without a name, as when a collection is deleted.
func deletion(tb testing.TB, resource string, object any) *Request {
	tb.Helper()
	return &Request{
		Operation: "DELETE", Resource: metav1.GroupVersionResource{Resource: resource},
		Namespace: gt.Namespace, OldObject: raw(tb, object),
	}
}

func with(r *Request, edit func(*Request)) *Request {
	edit(r)
	return r
}

func dry(r *Request) { r.DryRun = new(true) }

func elsewhere(r *Request) { r.Namespace = "test" }

// moved returns a request that writes both the first ordinal and the replicas.
func moved(tb testing.TB, zone gt.ZoneBuilder, start, replicas int) *Request {
	tb.Helper()
	return change(tb, zone.StatefulSet().Name, zone.StatefulSet(), zone.From(start).Resized(replicas).StatefulSet())
}
