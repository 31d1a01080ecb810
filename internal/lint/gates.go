package lint

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// checkGates finds rollout settings that are valid, but will not do what their author expects.
func (l *Linter) checkGates(set located[statefulSet]) {
	s, onePod := set.object, settings.Amount{Value: 1}
	hasLargerBatch := slices.ContainsFunc(s.Batches, func(size settings.Amount) bool { return size != onePod })
	wholeZones := s.rolloutGroup != nil && s.rolloutGroup.TopologyKey != "" && !s.MaxUnavailableSet
	for _, gate := range []struct {
		key      string
		mistaken bool
		cause    string
	}{
		{settings.KeyHealthQuery, s.HealthQuery != "" && s.MinReady == 0 && s.AfterRestartURL == "",
			"spec.minReadySeconds is 0, " +
				"so the query can pass before Prometheus has scraped a new pod; set that to two scrape intervals or more"},
		{settings.KeyBatches,
			s.MaxUnavailable == onePod && s.ProblemWith(settings.KeyMaxUnavailable) == nil && hasLargerBatch && !wholeZones,
			"every wave is one pod, because " + settings.KeyMaxUnavailable + " is 1; raise that"},
		{settings.KeyPartition, s.RolloutPartition == settings.Amount{Value: 100, Percent: true},
			"100% keeps every pod on its revision; lower it, or pause the zone"},
		{settings.KeyLast, s.Last != nil && selectsByTemplate(s.Last, s.raw.Spec.Template.Labels),
			"it selects every pod as the template makes it; select a label that only some pods gain, such as role=leader"},
	} {
		if gate.mistaken {
			l.report(Warning, CheckGate, set.Origin, "annotation %s: %s", gate.key, gate.cause)
		}
	}
}

// selectsByTemplate reports whether a selector matches the pod template's labels. It is false for a selector that
// mentions any label that the template lacks, since pods may gain that label later.
func selectsByTemplate(selector labels.Selector, template labels.Set) bool {
	requirements, _ := selector.Requirements()
	return selector.Matches(template) &&
		!slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return !template.Has(r.Key()) })
}

// lacksPrometheus can tell only from the flags of a Deployment.
func (o operator) lacksPrometheus() bool {
	return o.Kind == kindDeployment.Kind && o.flags.PrometheusURL == "" && !o.flags.DryRun
}

// checkPrometheus finds health queries whose operator has no Prometheus URL.
func (l *Linter) checkPrometheus(n *namespace) {
	for _, o := range l.operatorsOf(n) {
		for _, set := range n.sets.sorted() {
			if o.lacksPrometheus() && set.object.HealthQuery != "" {
				l.report(Error, CheckGate, set.Origin, "annotation %s: the operator, %s, has no -prometheus.url, "+
					"so the query holds every rollout; set that flag", settings.KeyHealthQuery, o.Object())
			}
		}
	}
}

func (l *Linter) checkShare(snap *group.Snapshot, z *group.Zone, origin Origin) {
	isStandIn := func(w *workload.Workload) bool { return isUnseen(snap, w.Cluster()) }
	sharers := slices.DeleteFunc(slices.Clone(snap.Sharers[z.Mirror.Canonical()]), isStandIn)
	if len(sharers) > 0 && !z.Shares() {
		l.report(Warning, CheckSetting, origin,
			"annotation %s is missing, so it takes the whole count of %s while %s takes a share; give it one too",
			settings.KeyShare, z.Mirror, sharers[0].Name)
	}
}

func (l *Linter) checkGuards(object *unstructured.Unstructured, origin Origin) {
	kind := object.GroupVersionKind().GroupKind()
	isBudget := kind == kindBudget || kind == kindRolloutGroup
	for _, message := range settings.GuardProblems(object.GetLabels(), object.GetAnnotations(), isBudget) {
		l.report(Error, CheckSetting, origin, "%s", message)
	}
}
