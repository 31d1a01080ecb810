package cli

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload"
)

var (
	listRolloutGroups = kube.Permission{
		Verbs: "list", Group: rolloutgroup.Resource.Group, Resource: rolloutgroup.Resource.Resource,
	}
	listNodes = kube.Permission{Verbs: "list", Resource: cluster.NodeResource.Resource}
)

// readRolloutGroups has to run before the StatefulSets are stored, or they would seem to have changed groups.
func (state *clusterState) readRolloutGroups(ctx context.Context) error {
	resource := rolloutgroup.Resource
	groups, err := list[*unstructured.Unstructured](ctx, state.dynamic.Resource(resource).Namespace(state.namespace).List,
		metav1.ListOptions{}, cluster.RolloutGroupOf)
	switch {
	case err == nil:
		state.cluster.ReplaceRolloutGroups(state.namespace, groups)
	case apierrors.IsNotFound(err):
	case !apierrors.IsForbidden(err):
		return fmt.Errorf("listing %ss: %w", rolloutgroup.Kind, err)
	case state.serves(ctx, resource.GroupVersion().String(), resource.Resource):
		state.rolloutGroupsHidden = true
		state.cluster.SetRolloutGroupsErr(state.namespace,
			fmt.Errorf("that %w; you need %s", reason.ErrForbidden, listRolloutGroups))
		state.noteForbidden(listRolloutGroups, rolloutgroup.Kind+"s are left out")
	}
	return nil
}

// keys returns the key of every group, including the RolloutGroups that have no workload.
func (state *clusterState) keys() []group.Key {
	keys := state.cluster.Keys()
	for _, g := range state.cluster.RolloutGroups() {
		if key := (group.Key{Namespace: g.Namespace, Name: g.Name}); len(state.cluster.Snapshot(key).Zones) == 0 {
			keys = append(keys, key)
		}
	}
	return keys
}

// missesRolloutGroup reports whether the operator's records point to a RolloutGroup that the user may not read. The
// marker of a workload that a selector puts in a group names that group, and its labels do not.
func (state *clusterState) missesRolloutGroup(snap *group.Snapshot) bool {
	recordedElsewhere := func(z *group.Zone) bool { return z.Marker.Group != "" && z.Marker.Group != z.Group }
	return state.rolloutGroupsHidden && (snap.RulesUnknown() || slices.ContainsFunc(snap.Zones, recordedElsewhere))
}

// readRules reads what the groups' RolloutGroups refer to. It needs the groups' pods and ledgers.
func (state *clusterState) readRules(ctx context.Context, keys []group.Key) error {
	var byTopology []*group.Snapshot
	for _, key := range keys {
		snap := state.guard.Peek(key)
		if state.missesRolloutGroup(snap) {
			state.warnForbidden(listRolloutGroups, "the "+rolloutgroup.Kind+" of "+key.Name+" is left out")
		}
		if snap.Rules().TopologyKey != "" {
			byTopology = append(byTopology, snap)
		}
	}
	if len(byTopology) == 0 {
		return nil
	}
	nodes, err := list[*metav1.PartialObjectMetadata](ctx, state.metadata.Resource(cluster.NodeResource).List,
		metav1.ListOptions{}, cluster.NodeOf)
	if apierrors.IsForbidden(err) {
		state.nodesHidden, nodes = true, recordedNodes(byTopology)
		state.noteForbidden(listNodes, "each pod's topology zone is the one that the operator last recorded")
	} else if err != nil {
		return fmt.Errorf("listing nodes: %w", err)
	}
	state.cluster.ReplaceNodes(nodes)
	return nil
}

// recordedNodes gives each node the topology zone that a ledger holds for its pod. Few users may list nodes.
func recordedNodes(groups []*group.Snapshot) (nodes []cluster.Node) {
	labels := map[string]map[string]string{}
	for _, snap := range groups {
		for z, pod := range snap.EachPod {
			zone := snap.Ledger.Zones[z.Name].Placement[pod.Ordinal]
			if zone == "" || pod.Node == "" {
				continue
			}
			if labels[pod.Node] == nil {
				labels[pod.Node] = map[string]string{}
			}
			labels[pod.Node][snap.Rules().TopologyKey] = zone
		}
	}
	for name, values := range labels {
		nodes = append(nodes, cluster.Node{Name: name, Labels: workload.LabelsOf(values)})
	}
	return nodes
}

// checksBeforeStop names the checks that the operator runs before it lets a pod that is up go down.
func checksBeforeStop(rules *rolloutgroup.Rules) (names []string) {
	for _, check := range []*rolloutgroup.Check{rules.SafeToStop, rules.StepDown} {
		if check != nil {
			names = append(names, check.Purpose.Name())
		}
	}
	return names
}
