package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload"
)

func keyOfRolloutGroup(g *rolloutgroup.Group) group.Key {
	return group.Key{Namespace: g.Namespace, Name: g.Name}
}

// replacing returns the version to store in place of an earlier one, which may be nil.
func replacing(next, old *rolloutgroup.Group) *rolloutgroup.Group {
	if old == nil || old.UID != next.UID {
		return next
	}
	stored := *next
	if old.Generation == next.Generation {
		stored.Rules = old.Rules // The answers to a check stay valid for as long as it is the same one.
	} else if next.Err != nil && next.Selector == nil {
		stored.Rules = new(*next.Rules)
		stored.Selector = old.Selector // A mistake in the selector must hold the workloads, and not set them free.
	}
	return &stored
}

// PutRolloutGroup adds or replaces a RolloutGroup, and applies it to the workloads. It returns the affected groups.
func (idx *Index) PutRolloutGroup(g *rolloutgroup.Group) []group.Key {
	old := idx.rolloutGroups[g.Name]
	if old != nil && old.UID == g.UID && kube.Newer(old.ResourceVersion, g.ResourceVersion) {
		return nil
	}
	g = replacing(g, old)
	idx.rolloutGroups[g.Name] = g
	if old != nil && old.Rules == g.Rules {
		return []group.Key{keyOfRolloutGroup(g)}
	}
	return append(idx.applyAgain(g, old), keyOfRolloutGroup(g))
}

func (idx *Index) removeRolloutGroup(name string) []group.Key {
	old := idx.rolloutGroups[name]
	if old == nil {
		return nil
	}
	delete(idx.rolloutGroups, name)
	return append(idx.applyAgain(old), keyOfRolloutGroup(old))
}

// applyAgain updates the workloads that one of these versions of a RolloutGroup selects.
func (idx *Index) applyAgain(versions ...*rolloutgroup.Group) (affected []group.Key) {
	for _, w := range slices.Collect(maps.Values(idx.workloads)) {
		if slices.ContainsFunc(versions, func(g *rolloutgroup.Group) bool { return g != nil && g.Selects(w) }) {
			affected = append(affected, idx.affectedByWorkload(w)...)
			idx.PutWorkload(w)
			affected = append(affected, idx.affectedByWorkload(idx.workloads[w.Name])...)
		}
	}
	return affected
}

// PutRolloutGroup stores a RolloutGroup from a watch event.
func (c *Cache) PutRolloutGroup(g *rolloutgroup.Group) {
	c.edit(g.Namespace, func(idx *Index) []group.Key { return idx.PutRolloutGroup(g) })
}

// RemoveRolloutGroup removes a RolloutGroup after a watch event.
func (c *Cache) RemoveRolloutGroup(g *rolloutgroup.Group) {
	c.edit(g.Namespace, func(idx *Index) []group.Key { return idx.removeRolloutGroup(g.Name) })
}

// ReplaceRolloutGroups replaces the RolloutGroups of a scope with a complete list.
func (c *Cache) ReplaceRolloutGroups(scope string, all []*rolloutgroup.Group) {
	var affected []group.Key
	replace(c, scope, all, func(g *rolloutgroup.Group) string { return g.Namespace },
		func(idx *Index, groups []*rolloutgroup.Group) {
			gone := maps.Clone(idx.rolloutGroups)
			for _, g := range groups {
				delete(gone, g.Name)
				affected = append(affected, idx.PutRolloutGroup(g)...)
			}
			for name := range gone {
				affected = append(affected, idx.removeRolloutGroup(name)...)
			}
		})
	for _, key := range affected {
		c.changed(key)
	}
	c.SetRolloutGroupsErr(scope, nil)
}

// SetRolloutGroupsErr records why the RolloutGroups of a scope cannot be read. A nil error means that they can.
func (c *Cache) SetRolloutGroupsErr(scope string, err error) {
	c.setErr(c.rolloutGroupsErr, scope, err)
}

// RolloutGroups returns every RolloutGroup, in no order. Unlike Keys, it includes those that select no workload.
func (c *Cache) RolloutGroups() (groups []*rolloutgroup.Group) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, idx := range c.namespaces {
		groups = slices.AppendSeq(groups, maps.Values(idx.rolloutGroups))
	}
	return groups
}

// RolloutGroupsIn names the groups of a namespace that have a RolloutGroup, in name order.
func (c *Cache) RolloutGroupsIn(namespace string) (keys []group.Key) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, name := range slices.Sorted(maps.Keys(c.read(namespace).rolloutGroups)) {
		keys = append(keys, group.Key{Namespace: namespace, Name: name})
	}
	return keys
}

// WithDefaults returns a workload with the group and the defaults that a RolloutGroup gives it. The workloads that
// the cache returns have them already.
func (c *Cache) WithDefaults(w *workload.Workload) *workload.Workload {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.read(w.Namespace).rolloutGroups.Apply(w)
}

// RolloutGroupOf trims and parses a RolloutGroup.
func RolloutGroupOf(object *unstructured.Unstructured) *rolloutgroup.Group {
	text, _ := object.MarshalJSON() // It was decoded from JSON.
	return rolloutgroup.Decode(text)
}

// WriteStatus replaces the status of a RolloutGroup, on the precondition that the object has not changed.
func (c *Cluster) WriteStatus(ctx context.Context, g *rolloutgroup.Group, status rolloutgroup.Status) error {
	resource := rolloutgroup.Resource
	permission := kube.Permission{
		Verbs: "update", Group: resource.Group, Resource: resource.Resource + "/status", Namespace: g.Namespace,
	}
	forbidden := fmt.Errorf("that %w; grant the operator %s", reason.ErrForbidden, permission)
	if c.Permissions.Missing(ctx, permission) {
		return forbidden
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&rolloutgroup.Object{
		TypeMeta:   metav1.TypeMeta{APIVersion: resource.GroupVersion().String(), Kind: rolloutgroup.Kind},
		ObjectMeta: metav1.ObjectMeta{Namespace: g.Namespace, Name: g.Name, ResourceVersion: g.ResourceVersion},
		Status:     status,
	})
	if err != nil {
		return err
	}
	stored, err := c.Dynamic.Resource(resource).Namespace(g.Namespace).UpdateStatus(ctx,
		&unstructured.Unstructured{Object: fields}, metav1.UpdateOptions{FieldManager: workload.FieldManager})
	if apierrors.IsForbidden(err) {
		c.Permissions.RecordDenied(permission, "RolloutGroups get no status")
		return forbidden
	}
	if err != nil {
		return asErrChanged(err)
	}
	c.edit(g.Namespace, func(idx *Index) []group.Key {
		if cached := idx.rolloutGroups[g.Name]; cached != nil && cached.ResourceVersion == g.ResourceVersion {
			written := *cached
			written.ResourceVersion, written.Status = stored.GetResourceVersion(), status
			idx.rolloutGroups[g.Name] = &written
		}
		return nil
	})
	return nil
}
