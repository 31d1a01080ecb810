package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/workload"
)

type kind string

const (
	kindGroup   kind = "group"
	kindZone    kind = "zone"
	kindPod     kind = "pod"
	kindNode    kind = "node"
	kindCluster kind = "cluster"
)

// kinds maps the words that can come before a name to their kind. It includes those that kubectl accepts and prints.
var kinds = map[string]kind{
	"group": kindGroup, "groups": kindGroup, "rolloutgroup": kindGroup, "rolloutgroups": kindGroup, "rg": kindGroup,
	"rolloutgroup.echelon.dev": kindGroup, "rolloutgroups.echelon.dev": kindGroup,
	"zone": kindZone, "zones": kindZone, "statefulset": kindZone, "statefulsets": kindZone, "sts": kindZone,
	"statefulset.apps": kindZone, "statefulsets.apps": kindZone,
	"pod": kindPod, "pods": kindPod, "po": kindPod,
	"node": kindNode, "nodes": kindNode, "no": kindNode,
	"cluster": kindCluster, "clusters": kindCluster,
}

// splitName splits an argument of the form kind/name. The kind is empty for a bare name.
func splitName(arg string) (kind, string, error) {
	word, name, qualified := strings.Cut(strings.TrimSpace(arg), "/")
	if !qualified {
		return "", word, nil
	}
	if k, known := kinds[strings.ToLower(word)]; known {
		return k, name, nil
	}
	if strings.Contains(word, ".") { // A zone of another kind has that in its name, as in deployments.apps/ruler.
		return kindZone, strings.ToLower(word) + "/" + name, nil
	}
	return "", "", fmt.Errorf("%q: %q is not a kind; write group, zone, pod or node before the slash, "+
		"or a resource and its API group as in deployments.apps/NAME, and give the namespace with -n",
		display.Truncate(arg), display.Truncate(word))
}

// joinKind turns "pod a b" into "pod/a pod/b".
func joinKind(args []string) []string {
	if len(args) < 2 || kinds[strings.ToLower(args[0])] == "" {
		return args
	}
	var joined []string
	for _, name := range args[1:] {
		joined = append(joined, args[0]+"/"+name)
	}
	return joined
}

// target is what an argument names.
type target struct {
	kind kind
	name string
	key  group.Key
	// zones holds all zones of a group, the one zone that is named, or the zone that owns the pod.
	zones []*group.Zone
}

func keysOf(targets []target) (keys []group.Key) {
	for _, t := range targets {
		if !slices.Contains(keys, t.key) {
			keys = append(keys, t.key)
		}
	}
	return keys
}

// targets lists every group and zone, groups first.
func (state *clusterState) targets() []target {
	var groups, zones []target
	byName := func(a, b group.Key) int { return cmp.Compare(a.String(), b.String()) }
	for _, key := range slices.SortedFunc(slices.Values(state.keys()), byName) {
		members := state.cluster.Snapshot(key).Zones
		if !key.Ungrouped {
			groups = append(groups, target{kindGroup, key.Name, key, members})
		}
		for _, z := range members {
			zones = append(zones, target{kindZone, z.Name, key, []*group.Zone{z}})
		}
	}
	return append(groups, zones...)
}

// find returns what an argument names, in each namespace that has it.
// A bare name is tried as a group first, then as a zone, and then as a pod.
func (state *clusterState) find(arg string) ([]target, error) {
	wanted, name, err := splitName(arg)
	if err != nil {
		return nil, err
	}
	var pods []target
	all := state.targets()
	for _, t := range all {
		if t.kind == kindZone && t.zones[0].Names(name) {
			pod := target{kindPod, t.zones[0].PodName(workload.OrdinalOf(name)), t.key, t.zones}
			if t.zones[0].Wants(workload.OrdinalOf(name)) { // A zone of another kind may have the same name.
				pods = slices.Insert(pods, 0, pod)
			} else {
				pods = append(pods, pod)
			}
		}
	}
	all = append(all, pods...)
	var found []target
	for _, t := range all {
		taken := slices.ContainsFunc(found, func(other target) bool { return other.key.Namespace == t.key.Namespace })
		named := t.name == name || (t.kind == kindZone && strings.Contains(name, "/") && t.zones[0].IsNamed(name))
		if named && (wanted == "" || wanted == t.kind) && !taken {
			found = append(found, t)
		}
	}
	if len(found) == 0 {
		return nil, state.notFound(wanted, name, all)
	}
	return found, nil
}

func (state *clusterState) notFound(wanted kind, name string, all []target) error {
	if wanted == kindNode {
		return fmt.Errorf("node/%s: only can-evict takes a node", display.Truncate(name))
	}
	if wanted == kindCluster {
		return fmt.Errorf("cluster/%s: only forget takes a cluster", display.Truncate(name))
	}
	if workload.IsRemote(name) {
		return fmt.Errorf("%q is in another cluster; name its group, or give that cluster's --context and the name %q",
			display.Truncate(name), display.Truncate(workload.WithoutCluster(name)))
	}
	var names, groups []string
	for _, t := range all {
		if wanted == "" || wanted == t.kind {
			names = append(names, t.name)
		}
		if t.kind == kindGroup {
			groups = append(groups, t.name)
		}
	}
	where, advice := "namespace "+state.namespace, "choose another namespace with -n"
	if state.namespace == "" {
		where, advice = "any namespace", "no StatefulSet has the label "+settings.KeyGroup
	}
	if nearest := display.Nearest(name, names); nearest != "" {
		advice = "did you mean " + nearest + "?"
	} else if len(groups) > 0 {
		advice = "the groups are " + display.Truncate(strings.Join(groups, ", "))
	}
	if state.rolloutGroupsHidden {
		advice += " (you lack " + listRolloutGroups.String() + ", so a group that only a selector makes is unknown)"
	}
	what := map[kind]string{"": "group or zone", kindPod: "StatefulSet's pod"}[wanted]
	return fmt.Errorf("there is no %s %q in %s; %s", cmp.Or(what, string(wanted)), display.Truncate(name), where, advice)
}

// resolve is like lookUp, and refuses a RolloutGroup that has no workload.
func (a *app) resolve(ctx context.Context, args []string) (*clusterState, []target, error) {
	state, targets, err := a.lookUp(ctx, args)
	for _, t := range targets {
		if len(t.zones) == 0 {
			why := status.Input{Snapshot: state.cluster.Snapshot(t.key)}.WithoutZones()
			return nil, nil, fmt.Errorf("the group %s has no zone: %s", t.name, why.Message)
		}
	}
	return state, targets, err
}

// lookUp finds every argument before anything is changed, so that a typo in the last one does not leave the work
// half done.
func (a *app) lookUp(ctx context.Context, args []string) (*clusterState, []target, error) {
	s, err := a.connect()
	if err != nil {
		return nil, nil, err
	}
	state, err := s.readState(ctx)
	if err != nil {
		return nil, nil, err
	}
	var targets []target
	for _, arg := range joinKind(args) {
		found, err := state.find(arg)
		if err != nil {
			return nil, nil, err
		}
		targets = append(targets, found...)
	}
	return state, targets, nil
}

// rolloutZones returns each zone of the targets once. It refuses a single pod, a StatefulSet without a group, and a
// zone that replaces its pods itself, since Echelon rolls out none of those.
func rolloutZones(targets []target) (zones []*group.Zone, err error) {
	for _, t := range targets {
		switch {
		case t.kind == kindPod:
			return nil, fmt.Errorf("%s is a pod; name its zone, %s, or its group", t.name, t.zones[0].Name)
		case !slices.ContainsFunc(t.zones, func(z *group.Zone) bool { return !z.Unnumbered }):
			return nil, fmt.Errorf("%s replaces its pods itself, so Echelon does not roll it; use kubectl rollout", t.name)
		case t.key.Ungrouped:
			return nil, fmt.Errorf("%s has no label %s, so Echelon does not roll it; "+
				"add the label, or select it with a RolloutGroup", workload.Describe(t.name), settings.KeyGroup)
		}
		for _, z := range t.zones {
			if !z.Unnumbered && !slices.ContainsFunc(zones, func(other *group.Zone) bool { return other.UID == z.UID }) {
				zones = append(zones, z)
			}
		}
	}
	return zones, nil
}
