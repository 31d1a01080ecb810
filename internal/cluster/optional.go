package cluster

import (
	"context"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/zpdb"
)

// optionalKind watches a custom resource. It works without the CRD, and picks that up when it is installed.
type optionalKind[T any] struct {
	resource schema.GroupVersionResource
	// watch has the callbacks and the consequence.
	watch kube.Watch[*unstructured.Unstructured, T]
	// unreadable is told why the objects cannot be read. A later Replace ends that.
	unreadable func(error)
}

func (k optionalKind[T]) run(ctx context.Context, c *Cluster, scope string, kinds Kinds, synced func()) {
	permission := kube.Permission{
		Verbs: "list watch", Group: k.resource.Group, Resource: k.resource.Resource, Namespace: scope,
	}
	forbidden := fmt.Errorf("that %w; grant the operator %s", reason.ErrForbidden, permission)
	absent := func() {
		k.watch.Replace(nil)
		synced()
	}
	for ; ctx.Err() == nil; kube.Sleep(ctx, kube.RecheckInterval, nil) {
		kinds.AwaitServed(ctx, k.resource, absent)
		if c.Permissions.Missing(ctx, permission) {
			k.unreadable(forbidden)
			continue
		}
		attempt, stop := context.WithCancel(ctx)
		listed, watch := false, k.watch
		watch.Source, watch.Permission = kube.From(c.Dynamic.Resource(k.resource).Namespace(scope), ""), permission
		watch.Replace = func(all []T) {
			k.watch.Replace(all)
			listed = true
			synced()
		}
		watch.Broken = func(err error) {
			switch {
			case apierrors.IsNotFound(err):
				absent()
				stop()
			case apierrors.IsForbidden(err):
				k.unreadable(forbidden)
				stop()
			case !listed:
				k.unreadable(err)
			}
			synced()
		}
		watch.Run(attempt, c.Permissions)
		stop()
	}
}

func (c *Cluster) watchBudgets(
	ctx context.Context, scope string, kinds Kinds, observed *prometheus.CounterVec, synced func(),
) {
	count := func(results ...string) {
		for _, result := range results {
			observed.WithLabelValues(result).Inc()
		}
	}
	trim := func(object *unstructured.Unstructured) StoredBudget {
		b := BudgetOf(object)
		if b.Err != nil {
			c.Log.Warn("a budget is invalid", "namespace", b.Namespace, "name", b.Name, "err", b.Err)
		}
		return b
	}
	optionalKind[StoredBudget]{
		resource: zpdb.Resource,
		watch: kube.Watch[*unstructured.Unstructured, StoredBudget]{
			Consequence: "restarts and evictions wait; scaling goes on",
			Trim:        trim,
			Put:         func(b StoredBudget) { count(c.PutBudget(b)) },
			Remove:      func(b StoredBudget) { count(c.RemoveBudget(b)) },
			Replace:     func(all []StoredBudget) { count(c.ReplaceBudgets(scope, all)...) },
		},
		unreadable: func(err error) { c.SetBudgetsErr(scope, err) },
	}.run(ctx, c, scope, kinds, synced)
}

func (c *Cluster) watchRolloutGroups(ctx context.Context, scope string, kinds Kinds, needNodes, synced func()) {
	trim := func(object *unstructured.Unstructured) *rolloutgroup.Group {
		g := RolloutGroupOf(object)
		if g.TopologyKey != "" {
			needNodes()
		}
		if c.Shadow {
			g.CaughtUp = nil
		}
		return g
	}
	optionalKind[*rolloutgroup.Group]{
		resource: rolloutgroup.Resource,
		watch: kube.Watch[*unstructured.Unstructured, *rolloutgroup.Group]{
			Consequence: "RolloutGroups have no effect, and a group that had one holds still",
			Trim:        trim,
			Put:         c.PutRolloutGroup,
			Remove:      c.RemoveRolloutGroup,
			Replace:     func(all []*rolloutgroup.Group) { c.ReplaceRolloutGroups(scope, all) },
		},
		unreadable: func(err error) { c.SetRolloutGroupsErr(scope, err) },
	}.run(ctx, c, scope, kinds, synced)
}
