package cluster

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/workload"
)

// Kinds tells when a CRD is served. discovery.Layer implements it.
type Kinds interface {
	AwaitServed(ctx context.Context, resource schema.GroupVersionResource, absent func())
}

// Watch fills the cache until the context ends. It calls synced once every scope has been read.
func (c *Cluster) Watch(
	ctx context.Context, scopes []string, kinds Kinds, metrics prometheus.Registerer, synced func(),
) {
	observed := promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "rollout_operator_zpdb_configurations_observed_total",
		Help: "ZoneAwarePodDisruptionBudgets seen, by what was made of them.",
	}, []string{"result"})
	observed.WithLabelValues("invalid")

	var running, syncing sync.WaitGroup
	start := func(watch func(synced func())) {
		syncing.Add(1)
		done := sync.OnceFunc(syncing.Done)
		running.Go(func() {
			defer done()
			watch(done)
		})
	}
	// Only a group with a topologyKey needs the nodes. One that exists at the start delays it until they are read.
	nodesRead := make(chan struct{})
	var watchesNodes atomic.Bool
	needNodes := func() {
		if watchesNodes.CompareAndSwap(false, true) {
			running.Go(func() { c.watchNodes(ctx, sync.OnceFunc(func() { close(nodesRead) })) })
		}
	}
	for _, scope := range scopes {
		for _, kind := range c.OtherKinds {
			start(func(synced func()) { c.watchOtherKind(ctx, kind, scope, synced) })
		}
		start(func(synced func()) { c.watchRolloutGroups(ctx, scope, kinds, needNodes, synced) })
		start(func(synced func()) {
			c.watchWorkloads(ctx, scope, synced, c.watchErrorHandler("statefulsets", scopes, synced))
		})
		start(func(synced func()) { c.watchPods(ctx, scope, synced, c.watchErrorHandler("pods", scopes, synced)) })
		start(func(synced func()) { c.watchBudgets(ctx, scope, kinds, observed, synced) })
	}
	syncing.Wait()
	if watchesNodes.Load() {
		kube.Sleep(ctx, kube.RecheckInterval, nodesRead)
	}
	if ctx.Err() == nil {
		synced()
	}
	// Alerts watch the rate of this counter, so a budget is counted again every minute while it is invalid.
	for kube.Sleep(ctx, time.Minute, nil); ctx.Err() == nil; kube.Sleep(ctx, time.Minute, nil) {
		observed.WithLabelValues("invalid").Add(float64(c.invalidBudgets()))
	}
	running.Wait()
}

const withoutPermission = "the operator does nothing in that namespace until it is granted"

// watchErrorHandler returns the handler of a watch's errors. It lets the operator start even if one of several
// namespaces is forbidden, since that namespace may have been deleted along with its Role. No pod can be disrupted
// there, because every live read fails too.
func (c *Cluster) watchErrorHandler(resource string, scopes []string, synced func()) func(error) {
	return func(err error) {
		if !apierrors.IsForbidden(err) {
			c.Log.Warn("a watch broke and will be started again", "resource", resource, "err", err)
		} else if len(scopes) > 1 {
			synced()
		}
	}
}

func (c *Cluster) watchWorkloads(ctx context.Context, scope string, synced func(), broken func(error)) {
	resource := c.Workloads.Resource()
	kube.Watch[runtime.Object, *workload.Workload]{
		Source: c.Workloads.Source(scope),
		Permission: kube.Permission{
			Verbs: "list watch", Group: resource.Group, Resource: resource.Resource, Namespace: scope,
		},
		Consequence: withoutPermission,
		Trim:        func(object runtime.Object) *workload.Workload { return c.Workloads.Convert(ctx, object) },
		Put:         c.PutWorkload,
		Remove:      c.RemoveWorkload,
		Replace: func(all []*workload.Workload) {
			c.ReplaceWorkloads(scope, all)
			synced()
		},
		Broken: broken,
	}.Run(ctx, c.Permissions)
}

// watchedPod is a pod from the watch. For a pod that cannot be in any zone it holds only the name, because a list that
// is streamed can have very many of those, and is held until it is complete.
type watchedPod struct {
	namespace, name string
	owned           *workload.Pod
}

func (c *Cluster) trimPod(pod *corev1.Pod) watchedPod {
	watched := watchedPod{namespace: pod.Namespace, name: pod.Name}
	if c.mayBeInZone(pod) {
		watched.owned = workload.PodOf(pod)
	}
	return watched
}

// mayBeInZone is true for every pod once there are other kinds, since any selector may turn out to match it.
func (c *Cluster) mayBeInZone(pod metav1.Object) bool {
	return len(c.OtherKinds) > 0 || workload.CanBeInZone(pod)
}

func (c *Cluster) watchPods(ctx context.Context, scope string, synced func(), broken func(error)) {
	selector := workload.PodLabel
	if len(c.OtherKinds) > 0 {
		selector = ""
	}
	kube.Watch[*corev1.Pod, watchedPod]{
		Source:      kube.From(c.Core.Pods(scope), selector),
		Permission:  kube.Permission{Verbs: "list watch", Resource: "pods", Namespace: scope},
		Consequence: withoutPermission,
		Trim:        c.trimPod,
		Unwanted:    func(watched watchedPod) bool { return watched.owned == nil },
		Put:         func(watched watchedPod) { c.PutPod(watched.owned) },
		Remove: func(watched watchedPod) {
			c.RemovePod(&workload.Pod{Namespace: watched.namespace, Name: watched.name})
		},
		Replace: func(all []watchedPod) {
			owned := make([]*workload.Pod, len(all))
			for i, watched := range all {
				owned[i] = watched.owned
			}
			c.ReplacePods(scope, owned)
			synced()
		},
		Broken: broken,
	}.Run(ctx, c.Permissions)
}
