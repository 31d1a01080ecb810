// Package clustertest is a cluster in memory, for tests that need the real cache and the real ledger store.
// Its cache is never behind, and nothing in it acts by itself.
package clustertest

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/workload/statefulset"
	gt "echelon.dev/echelon/test/grouptest"
)

// Key names a group in the tests' namespace.
func Key(name string) group.Key { return group.Key{Namespace: gt.Namespace, Name: name} }

// Cluster holds StatefulSets, pods, budgets and ConfigMaps.
type Cluster struct {
	*cluster.Cache

	mu         sync.Mutex
	version    int
	configMaps map[string]*corev1.ConfigMap
	writes     int
}

// New makes a Cluster with those zones. The function hears of the groups that a change concerns.
func New(changed func(group.Key), zones ...gt.ZoneBuilder) *Cluster {
	c := &Cluster{Cache: cluster.NewCache(changed), configMaps: map[string]*corev1.ConfigMap{}}
	c.Apply(zones...)
	return c
}

func (c *Cluster) nextVersion() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.version++
	return strconv.Itoa(c.version)
}

// Apply creates or replaces zones with their pods. A StatefulSet keeps its marker, as under kubectl apply.
func (c *Cluster) Apply(zones ...gt.ZoneBuilder) {
	for _, zone := range zones {
		z := zone.Build()
		if old := c.Workload(gt.Namespace, z.Name); old != nil && old.UID == z.UID {
			z.Marker = old.Marker
		}
		z.ResourceVersion = c.nextVersion()
		c.PutWorkload(z.Workload)
		c.replacePods(z)
	}
}

// Delete removes a zone's StatefulSet, and leaves the builder's pods.
func (c *Cluster) Delete(zone gt.ZoneBuilder) {
	z := zone.Build()
	c.RemoveWorkload(c.Workload(gt.Namespace, z.Name))
	c.replacePods(z)
}

func (c *Cluster) replacePods(z *group.Zone) {
	for _, pod := range z.Pods {
		pod.ResourceVersion = c.nextVersion()
		c.PutPod(pod)
	}
	for ordinal := z.Start; ordinal < z.End(); ordinal++ {
		if z.Pod(ordinal) == nil {
			c.RemovePod(&workload.Pod{Namespace: gt.Namespace, Name: z.PodName(ordinal)})
		}
	}
}

// AddBudget adds a budget that lets one pod of one zone be down, and that guards deletes too.
func (c *Cluster) AddBudget() {
	b := gt.Given{gt.ZoneBudget(1)}.Snapshot().Budgets[0]
	b.GuardsDeletes = true
	c.PutBudget(cluster.StoredBudget{
		Namespace: gt.Namespace, Name: b.Name, UID: "budget", Generation: 1, Selector: b.Selector, Budget: b,
	})
}

// Live returns what the cache has.
func (c *Cluster) Live(_ context.Context, key group.Key, members ...ledger.Member) (*group.Snapshot, error) {
	return c.Snapshot(key, members...), nil
}

// GetWorkload returns what the cache has.
func (c *Cluster) GetWorkload(_ context.Context, namespace, name string) (*workload.Workload, error) {
	return c.Workload(namespace, name), nil
}

// Numbered returns the adapter of StatefulSets, which can only decode.
func (*Cluster) Numbered(resource schema.GroupResource) discovery.NumberedAdapter {
	if resource == workload.StatefulSets {
		return statefulset.Adapter{}
	}
	return nil
}

// GetOwner reads the cache.
func (c *Cluster) GetOwner(_ context.Context, namespace, _ string, owner types.UID) (*workload.Workload, error) {
	return c.Owner(namespace, owner), nil
}

// GetNamesake reads the cache.
func (c *Cluster) GetNamesake(_ context.Context, pod *workload.Pod) (*workload.Workload, error) {
	return c.Workload(pod.Namespace, workload.NameOf(pod.Name)), nil
}

// WorkloadKinds lists only StatefulSets.
func (*Cluster) WorkloadKinds() []schema.GroupResource {
	return []schema.GroupResource{workload.StatefulSets}
}

// GetPod returns what the cache has.
func (c *Cluster) GetPod(_ context.Context, namespace, name string) (*workload.Pod, error) {
	return c.Pod(namespace, name), nil
}

// WriteMarker sets the marker of a StatefulSet.
func (c *Cluster) WriteMarker(_ context.Context, w *workload.Workload, marker workload.Marker) error {
	c.Update(w, func(next *workload.Workload) { next.Marker = marker })
	return nil
}

// Update changes a StatefulSet, and leaves its pods as they are.
func (c *Cluster) Update(w *workload.Workload, edit func(*workload.Workload)) {
	next := *c.Workload(w.Namespace, w.Name).Stored()
	edit(&next)
	next.ResourceVersion = c.nextVersion()
	c.PutWorkload(&next)
}

// NewStore makes the ledger store of a process that has just started, and that is the only replica.
func (c *Cluster) NewStore() *ledgerstore.Store {
	store := ledgerstore.NewStore(func(string) ledgerstore.ConfigMaps { return configMaps{c} }, allPermissions{}, true)
	store.Restores = true
	return store
}

// Ledger returns the stored ledger of a group.
func (c *Cluster) Ledger(t *testing.T, key group.Key) ledger.Ledger {
	t.Helper()
	stored, err := c.NewStore().Read(t.Context(), ledgerstore.OfGroup(key))
	require.NoError(t, err)
	require.NoError(t, stored.Err)
	return stored.Ledger
}

// Backup returns a function that puts a group's ConfigMap back as it is now.
func (c *Cluster) Backup(key group.Key) (restore func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	name := ledgerstore.OfGroup(key).Name
	saved := c.configMaps[name]
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.configMaps[name] = saved
	}
}

// DeleteLedger deletes a group's ConfigMap.
func (c *Cluster) DeleteLedger(key group.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.configMaps, ledgerstore.OfGroup(key).Name)
}

// Writes counts the writes of ConfigMaps.
func (c *Cluster) Writes() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.writes
}

type configMaps struct{ *Cluster }

func (c configMaps) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.ConfigMap, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.configMaps[name] == nil {
		return nil, apierrors.NewNotFound(corev1.Resource("configmaps"), name)
	}
	return c.configMaps[name].DeepCopy(), nil
}

func (c configMaps) Create(
	_ context.Context, object *corev1.ConfigMap, _ metav1.CreateOptions,
) (*corev1.ConfigMap, error) {
	return c.swap(object)
}

func (c configMaps) Update(
	_ context.Context, object *corev1.ConfigMap, _ metav1.UpdateOptions,
) (*corev1.ConfigMap, error) {
	return c.swap(object)
}

func (c configMaps) swap(object *corev1.ConfigMap) (*corev1.ConfigMap, error) {
	next := object.DeepCopy()
	next.ResourceVersion = c.nextVersion()
	c.mu.Lock()
	defer c.mu.Unlock()
	var current string
	if stored := c.configMaps[object.Name]; stored != nil {
		current = stored.ResourceVersion
	}
	if current != object.ResourceVersion {
		return nil, apierrors.NewConflict(corev1.Resource("configmaps"), object.Name, errors.New("it has another version"))
	}
	c.writes++
	c.configMaps[object.Name] = next
	return next.DeepCopy(), nil
}

type allPermissions struct{}

func (allPermissions) RecordDenied(kube.Permission, string) {}

func (allPermissions) Missing(context.Context, kube.Permission) bool { return false }

func (allPermissions) Review(context.Context, kube.Permission) (bool, error) { return true, nil }

// Ledgers returns what ledgerstore.Stores needs to reach the cluster's ledgers from another one.
func (c *Cluster) Ledgers() (ledgerstore.ConfigMaps, ledgerstore.Permissions) {
	return configMaps{c}, allPermissions{}
}
