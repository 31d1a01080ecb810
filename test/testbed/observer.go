package testbed

import (
	"context"
	"slices"
	"sync"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

// Observer follows every change of some zones' pods, in order, and shares no code with the operator's rules.
type Observer struct {
	t     T
	zones Zones

	mu      sync.Mutex
	zoneOf  map[string]string // the pods that are watched
	down    map[string]bool
	added   map[string]bool
	leaving map[string]bool // down because their zone has shrunk
	worst   Damage
	outages [][]string
	lost    bool
}

// Damage is the worst that the zones have been through.
type Damage struct {
	Zones int      // the most zones with a pod down at one moment
	Pods  int      // the most pods down in one zone at one moment, without those that a downscale removes
	Order []string // the pods, as they went down
}

// Observe follows the pods that the zones have now.
// One that an upscale adds counts only while it is being taken out of service.
func (zs Zones) Observe() *Observer {
	n := zs[0].n
	pods := n.Kube.CoreV1().Pods(n.Name)
	list, err := pods.List(n.T.Context(), metav1.ListOptions{})
	require.NoError(n.T, err)
	o := &Observer{
		t: n.T, zones: zs,
		added: map[string]bool{}, leaving: map[string]bool{}, zoneOf: map[string]string{}, down: map[string]bool{},
	}
	for _, pod := range list.Items {
		if zone := zs.owning(&pod); zone != "" {
			o.zoneOf[pod.Name], o.down[pod.Name] = zone, !Serving(&pod)
		}
	}
	events, err := watchtools.NewRetryWatcherWithContext(n.T.Context(), list.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return pods.Watch(ctx, options)
		}})
	require.NoError(n.T, err)
	go func() {
		for event := range events.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok {
				o.see(pod, event.Type == watch.Deleted)
			}
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		o.lost = true
	}()
	return o
}

func (zs Zones) owning(pod *corev1.Pod) string {
	owner := metav1.GetControllerOf(pod)
	if owner != nil && slices.ContainsFunc(zs, func(z *Zone) bool { return z.Name == owner.Name }) {
		return owner.Name
	}
	return ""
}

func (o *Observer) see(object *corev1.Pod, gone bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	pod, down := object.Name, gone || !Serving(object)
	switch {
	case o.zoneOf[pod] == "" && !down:
		o.zoneOf[pod], o.added[pod] = o.zones.owning(object), true
	case o.added[pod] && gone:
		delete(o.zoneOf, pod)
		delete(o.down, pod)
	}
	if o.zoneOf[pod] == "" || o.down[pod] == down {
		return
	}
	o.down[pod] = down
	if !down {
		return
	}
	o.leaving[pod] = o.added[pod] && o.removed(object)
	zones, pods := map[string]bool{}, 0
	var outage []string
	for name, isDown := range o.down {
		if isDown {
			zones[o.zoneOf[name]] = true
			outage = append(outage, name)
		}
		if isDown && !o.leaving[name] && o.zoneOf[name] == o.zoneOf[pod] {
			pods++
		}
	}
	o.worst = Damage{max(o.worst.Zones, len(zones)), max(o.worst.Pods, pods), append(o.worst.Order, pod)}
	slices.Sort(outage)
	o.outages = append(o.outages, outage)
}

// removed reports whether the pod's StatefulSet no longer asks for it. While the API server is away, it assumes so.
func (o *Observer) removed(pod *corev1.Pod) bool {
	sets := o.zones[0].n.Kube.AppsV1().StatefulSets(pod.Namespace)
	set, err := sets.Get(o.t.Context(), o.zoneOf[pod.Name], metav1.GetOptions{})
	return err != nil || ordinalOf(pod) >= int(*set.Spec.Replicas)
}

// Damage is the worst so far.
func (o *Observer) Damage() Damage {
	o.mu.Lock()
	defer o.mu.Unlock()
	require.False(o.t, o.lost, "the observer's watch has ended, so it may have missed changes")
	return o.worst
}

// Outages lists, for each time that a pod went down, all the pods that were down then, in name order.
func (o *Observer) Outages() [][]string {
	o.mu.Lock()
	defer o.mu.Unlock()
	require.False(o.t, o.lost, "the observer's watch has ended, so it may have missed changes")
	return slices.Clone(o.outages)
}

// Lost returns the condition that exactly so many pods have gone down.
func (o *Observer) Lost(pods int) func() bool {
	return func() bool { return len(o.Damage().Order) == pods }
}
