package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// adapterFor returns the adapter of a kind, or nil if its objects are not workloads.
func (c *Cluster) adapterFor(resource schema.GroupResource) discovery.Adapter {
	if resource == c.Workloads.Resource() {
		return c.Workloads
	}
	for _, kind := range c.OtherKinds {
		if kind.Resource() == resource {
			return kind
		}
	}
	return nil
}

// Numbered returns the adapter of a kind of workload whose pods have stable names, or nil for any other kind.
func (c *Cluster) Numbered(resource schema.GroupResource) discovery.NumberedAdapter {
	numbered, _ := c.adapterFor(resource).(discovery.NumberedAdapter)
	return numbered
}

// WorkloadKinds lists the kinds whose objects can be zones.
func (c *Cluster) WorkloadKinds() []schema.GroupResource {
	kinds := []schema.GroupResource{c.Workloads.Resource()}
	for _, kind := range c.OtherKinds {
		kinds = append(kinds, kind.Resource())
	}
	return kinds
}

// watchOtherKind follows the workloads of a kind for as long as the cluster has it. Trouble with the kind leaves its
// workloads with an unknown count, and stops no other kind.
func (c *Cluster) watchOtherKind(ctx context.Context, kind discovery.OptionalAdapter, scope string, synced func()) {
	for reported := ""; ctx.Err() == nil; kind.AwaitChange(ctx) {
		err := kind.Resolve(ctx)
		if err == nil && kind.Resource() == c.Workloads.Resource() {
			return
		}
		if err == nil {
			reported = ""
			c.followOtherKind(ctx, kind, scope, synced)
			continue
		}
		if errors.Is(err, discovery.ErrNotServed) {
			c.ReplaceWorkloadsOf(kind.Resource(), scope, nil)
		}
		synced()
		if err.Error() != reported && ctx.Err() == nil {
			reported = err.Error()
			c.Log.Warn("a kind in -workloads cannot be used yet", "err", err)
		}
	}
}

// followOtherKind returns when the kind is gone.
func (c *Cluster) followOtherKind(ctx context.Context, kind discovery.OptionalAdapter, scope string, synced func()) {
	var rereading sync.WaitGroup
	defer rereading.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	resource := kind.Resource()
	rereading.Go(func() { c.rereadUnknownCounts(ctx, resource, scope) })
	permission := kube.Permission{Verbs: "list watch", Group: resource.Group, Resource: resource.Resource,
		Namespace: scope}
	kube.Watch[runtime.Object, *workload.Workload]{
		Source:      kind.Source(scope),
		Permission:  permission,
		Consequence: "the objects of that kind are not scaled, and count as down under a budget",
		Trim:        func(object runtime.Object) *workload.Workload { return kind.Convert(ctx, object) },
		Put:         c.PutWorkload,
		Remove:      c.RemoveWorkload,
		Replace: func(all []*workload.Workload) {
			c.ReplaceWorkloadsOf(resource, scope, all)
			synced()
		},
		Broken: func(err error) {
			defer synced()
			if apierrors.IsNotFound(err) {
				c.ReplaceWorkloadsOf(resource, scope, nil)
				stop()
			} else if apierrors.IsForbidden(err) {
				c.loseCounts(resource, scope, fmt.Errorf("its kind %w; grant the operator %s", reason.ErrForbidden, permission))
			}
		},
	}.Run(ctx, c.Permissions)
}

// rereadUnknownCounts keeps reading the workloads whose /scale has failed, since no event tells when it works again.
func (c *Cluster) rereadUnknownCounts(ctx context.Context, resource schema.GroupResource, scope string) {
	for kube.Sleep(ctx, kube.RecheckInterval, nil); ctx.Err() == nil; kube.Sleep(ctx, kube.RecheckInterval, nil) {
		for _, w := range c.workloadsOf(resource, scope) {
			if w.CountErr != nil && len(w.Problems) > 0 {
				_, _ = c.GetWorkload(ctx, w.Namespace, w.Name) // The workload's own reason reports a failure.
			}
		}
	}
}

func (c *Cache) workloadsOf(resource schema.GroupResource, scope string) (workloads []*workload.Workload) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for namespace, idx := range c.namespaces {
		for name := range idx.kinds[resource] {
			if scope == "" || scope == namespace {
				workloads = append(workloads, idx.workloads[name])
			}
		}
	}
	return workloads
}

func (c *Cache) loseCounts(resource schema.GroupResource, scope string, err error) {
	for _, w := range c.workloadsOf(resource, scope) {
		c.RefreshWorkload(w.WithCountErr(err))
	}
}

// listOtherKind answers a query for a kind other than StatefulSets. If the list fails, it returns the cached workloads
// of the kind with an unknown count, so that the decisions on other kinds go on.
func (c *Cluster) listOtherKind(
	ctx context.Context, kind discovery.Adapter, namespace string, query workloadQuery,
) []*workload.Workload {
	workloads, err := c.listWorkloads(ctx, kind, namespace, query)
	if err == nil || apierrors.IsNotFound(err) {
		return workloads
	}
	for _, w := range c.workloadsOf(kind.Resource(), namespace) {
		workloads = append(workloads, w.WithCountErr(fmt.Errorf("its kind cannot be listed now: %w", err)))
	}
	return workloads
}
