//go:build cluster

package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"echelon.dev/echelon/test/testbed"
)

// removal is the deletion or the eviction of a pod.
type removal struct {
	pod, zone string
	uid       types.UID
	at        time.Time
	// replaced is when the next pod of its name turned Ready, or zero.
	replaced time.Time
}

// observer records which pods of an application are removed. It shares no code with the operator.
type observer struct {
	namespace *namespace

	mu       sync.Mutex
	removals []removal
	ended    bool
}

func (a *application) observe() *observer {
	a.t.Helper()
	return a.observePods(metav1.ListOptions{LabelSelector: "rollout-group=" + a.group})
}

func (n *namespace) observePods(selected metav1.ListOptions) *observer {
	n.t.Helper()
	pods := kube.CoreV1().Pods(n.name)
	list, err := pods.List(n.t.Context(), selected)
	require.NoError(n.t, err)
	events, err := watchtools.NewRetryWatcherWithContext(n.t.Context(), list.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector, options.FieldSelector = selected.LabelSelector, selected.FieldSelector
			return pods.Watch(ctx, options)
		}})
	require.NoError(n.t, err)
	o := &observer{namespace: n}
	go func() {
		for event := range events.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok {
				o.record(pod, event.Type == watch.Deleted || pod.DeletionTimestamp != nil)
			}
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		o.ended = true
	}()
	return o
}

func (o *observer) record(pod *corev1.Pod, removed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if removed && !slices.ContainsFunc(o.removals, func(r removal) bool { return r.uid == pod.UID }) {
		zone := pod.Spec.NodeSelector[corev1.LabelTopologyZone]
		o.removals = append(o.removals, removal{pod: pod.Name, zone: zone, uid: pod.UID, at: time.Now()})
	}
	for i, r := range o.removals {
		if r.pod == pod.Name && r.uid != pod.UID && r.replaced.IsZero() && testbed.Serving(pod) {
			o.removals[i].replaced = time.Now()
		}
	}
}

func (o *observer) all() []removal {
	o.mu.Lock()
	defer o.mu.Unlock()
	assert.False(o.namespace.t, o.ended, "the observer's watch has ended, so it may have missed a removal")
	return slices.Clone(o.removals)
}

// pods lists the removed pods in order. With a zone's name, it leaves that zone's pods out.
func (o *observer) pods(except ...string) (names []string) {
	for _, r := range o.all() {
		if !slices.Contains(except, r.zone) {
			names = append(names, r.pod)
		}
	}
	return names
}

func (o *observer) awaitRemovalIn(zone string) {
	o.namespace.t.Helper()
	o.namespace.await("a pod of "+zone+" is removed", func(c *assert.CollectT) {
		assert.True(c, slices.ContainsFunc(o.all(), func(r removal) bool { return r.zone == zone }))
	})
}

// requireOneZoneAtATime checks that no pod went before the earlier ones of other zones had been replaced.
func (o *observer) requireOneZoneAtATime() {
	o.namespace.t.Helper()
	all := o.all()
	for i, later := range all {
		for _, earlier := range all[:i] {
			overlaps := earlier.replaced.IsZero() || earlier.replaced.After(later.at)
			require.False(o.namespace.t, overlaps && earlier.zone != later.zone,
				"%s was removed while %s was down", later.pod, earlier.pod)
		}
	}
}

// requireOnePodAtATime checks that no pod went before the one before it had been replaced.
func (o *observer) requireOnePodAtATime() {
	o.namespace.t.Helper()
	all := o.all()
	for i := 1; i < len(all); i++ {
		earlier, later := all[i-1], all[i]
		overlaps := earlier.replaced.IsZero() || earlier.replaced.After(later.at)
		require.False(o.namespace.t, overlaps, "%s was removed while %s was down", later.pod, earlier.pod)
	}
}

// requireNoMore checks for a while that no pod is removed besides those given, which are in the order of removal.
func (o *observer) requireNoMore(during time.Duration, removed ...string) {
	o.namespace.t.Helper()
	time.Sleep(during) // nothing signals that a pod is not going to be removed
	require.Equal(o.namespace.t, removed, o.pods(), "the pods that were removed")
}

// requireNone checks for a while that no pod is removed, outside the zones that are excepted.
func (o *observer) requireNone(during time.Duration, except ...string) {
	o.namespace.t.Helper()
	time.Sleep(during) // nothing signals that a pod is not going to be removed
	require.Empty(o.namespace.t, o.pods(except...), "the pods that were removed")
}
