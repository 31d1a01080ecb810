package lint

import (
	"context"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/workload"
)

// addRolloutGroup parses a RolloutGroup as the operator does, and reports what the API server or the webhook refuses.
func (l *Linter) addRolloutGroup(n *namespace, object *unstructured.Unstructured, origin Origin) {
	if version := object.GroupVersionKind().Version; version != rolloutgroup.Resource.Version &&
		apiVersionPattern.MatchString(version) {
		l.report(Error, CheckInput, origin, "apiVersion: there is no version %s; write %s",
			display.Truncate(version), rolloutgroup.Resource.GroupVersion())
	}
	l.quoteMetadata(object, origin, "spec", "defaults")
	// The API server has checked a stored object, against a CRD that may be newer than this program.
	if l.live == nil {
		l.checkFields(CheckRolloutGroup, origin, "", object.Object, reflect.TypeFor[rolloutgroup.Object]())
	}
	var typed rolloutgroup.Object
	if !l.decodeInto(&typed, object, origin) {
		return
	}
	if object.Object["spec"] == nil {
		l.report(Error, CheckRolloutGroup, origin, "spec is missing, so the API server refuses the object; add it")
	}
	typed.Namespace = origin.Namespace
	g := rolloutgroup.Parse(&typed)
	if g.Err != nil {
		l.report(Error, CheckRolloutGroup, origin, "%v", g.Err)
	}
	put(l, &n.rolloutGroups, origin.Name, located[*rolloutgroup.Group]{origin, g})
}

// applyRolloutGroups gives each StatefulSet its group and its defaults, so that each check sees them too.
func (n *namespace) applyRolloutGroups() {
	groups := rolloutgroup.Groups{}
	for name, g := range n.rolloutGroups {
		groups[name] = g.object
	}
	apply := func(set located[statefulSet]) located[statefulSet] {
		set.object.Workload = groups.Apply(set.object.Workload)
		set.object.rolloutGroup = groups[set.object.Group]
		return set
	}
	for i, set := range n.everySet {
		n.everySet[i] = apply(set)
	}
	for name, set := range n.sets {
		n.sets[name] = apply(set)
	}
}

func (l *Linter) checkRolloutGroups(ctx context.Context, n *namespace) {
	sets := n.sets.sorted()
	for _, set := range sets {
		if len(set.object.ClaimedBy) > 0 {
			contested := &group.Snapshot{Contested: []*workload.Workload{set.object.Workload}}
			l.report(Error, CheckRolloutGroup, set.Origin, "%s", budget.DenyIfFrozen(contested, set.object.Name).Message)
		}
	}
	for _, g := range n.rolloutGroups.sorted() {
		members := slices.DeleteFunc(slices.Clone(sets), func(set located[statefulSet]) bool {
			return !g.object.Selects(set.object.Workload)
		})
		if g.object.GuardsEvictions() && g.object.Err == nil {
			n.guarded[budgetGuard] = append(n.guarded[budgetGuard], g.Origin)
		}
		if len(members) == 0 {
			l.reportNoWorkloads(g, sets)
		}
		members = slices.DeleteFunc(members, func(set located[statefulSet]) bool { return set.object.Unnumbered })
		l.checkQuorumSize(n, g, members)
		for _, check := range g.object.Checks() {
			l.checkTargets(g.Origin, check, members)
			l.checkQuery(n, g.Origin, check)
			if len(members) > 0 {
				l.checkSecret(ctx, g.Origin, check)
			}
		}
		l.checkAdmission(ctx, n, g)
		l.checkDefinitionIsIncluded(g.Origin)
	}
}

// reportNoWorkloads says nothing of manifests without any StatefulSet, since those are plainly made elsewhere.
func (l *Linter) reportNoWorkloads(g located[*rolloutgroup.Group], sets []located[statefulSet]) {
	anySet := slices.ContainsFunc(l.names(), func(name string) bool { return len(l.namespaces[name].sets) > 0 })
	if g.object.Err != nil || (l.live == nil && !anySet) {
		return
	}
	advice := "correct spec.selector or the namespace, unless the StatefulSets are made elsewhere"
	for _, set := range sets {
		ofPods := labels.Set(set.object.raw.Spec.Template.Labels)
		if g.object.Selector != nil && g.object.Selector.Matches(ofPods) {
			advice = "the pods of " + display.Truncate(set.Name) + " match, but only a StatefulSet's own labels count"
		}
	}
	why := status.Input{Snapshot: &group.Snapshot{RolloutGroup: g.object}}.WithoutZones()
	l.report(errorIf(l.live != nil), CheckRolloutGroup, g.Origin, "%s; %s", why.Message, advice)
}

func (l *Linter) checkQuorumSize(n *namespace, g located[*rolloutgroup.Group], members []located[statefulSet]) {
	var census budget.Census
	if slices.ContainsFunc(members, func(set located[statefulSet]) bool { return set.object.Clusters != "" }) {
		snap := n.model().snapshot(group.KeyOf(members[0].object.Workload)).Numbered()
		if snap.HasUnseen() {
			return // The other clusters may have any number of pods.
		}
		for _, z := range snap.Remote {
			census.Voters += z.Replicas
		}
	}
	for _, set := range members {
		if set.object.Managed() && l.live == nil {
			return // The manifest does not hold the count.
		}
		census.Voters += set.object.Replicas
	}
	if g.object.Quorum && census.Voters > 0 && !census.CanKeepMajority() {
		l.report(Warning, CheckRolloutGroup, g.Origin, "spec.quorum: a group of %d loses its majority at every restart "+
			"and eviction; run three or more pods", census.Voters)
	}
}

// checkDefinitionIsIncluded finds manifests that install Echelon's other CRDs, and not the one for this object.
func (l *Linter) checkDefinitionIsIncluded(origin Origin) {
	_, ofBudgets := l.definitions[budgetResource]
	if _, included := l.definitions[rolloutGroupResource]; ofBudgets && !included {
		l.report(Warning, CheckRolloutGroup, origin, "the CRD %s %s, although the CRD of budgets is; %s",
			rolloutGroupResource, l.notFoundText(), installDefinition)
	}
}

const installDefinition = "apply it from the chart's directory crds, which helm upgrade leaves out"

// checkDefinitionIsInstalled finds a cluster that has the webhook for RolloutGroups and not their CRD. Without the
// webhook, nothing says that anyone wants them.
func (l *Linter) checkDefinitionIsInstalled(ctx context.Context, n *namespace) {
	if l.lacksRolloutGroupCRD && len(l.callersOf(ctx, n, rolloutGroupRoute)) > 0 {
		l.report(Warning, CheckRolloutGroup, Origin{Kind: kindDefinition.Kind, Name: rolloutGroupResource},
			"it does not exist, so no RolloutGroup can be created; %s", installDefinition)
	}
}
