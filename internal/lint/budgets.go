package lint

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/zpdb"
)

// checkBudgets simulates the eviction of a pod from each zone while all pods are up. A budget that refuses such an
// eviction will refuse every eviction.
func (l *Linter) checkBudgets(n *namespace) {
	m, origins, unused := n.model(), map[string]Origin{}, map[string]bool{}
	for _, stored := range n.budgets.sorted() {
		l.checkBudgetFields(stored)
		b, err := zpdb.Decode(stored.object)
		if err != nil {
			l.report(Error, CheckBudget, stored.Origin, "%v", err)
			continue
		}
		origins[b.String()], unused[b.String()] = stored.Origin, true
		m.local.PutBudget(cluster.StoredBudget{
			Namespace: n.name, Name: b.Name, Generation: 1, Selector: b.Selector, Budget: b,
		})
	}
	// A budget's mistake shows in each of its zones, and is reported once.
	type mistake struct {
		budget  string
		code    reason.Code
		overlap bool // another budget selects the same pods
	}
	reported := map[mistake]bool{}
	for _, set := range n.sets.sorted() {
		snap := m.snapshot(group.KeyOf(set.object.Workload))
		l.checkBudgetsOverGroups(n, snap, set.object)
		z := snap.Zone(set.object.Name)
		if len(z.Pods) == 0 {
			continue // It has no selector, which holds up the other zones.
		}
		covering := snap.Covering(z.Pods[0])
		for _, b := range covering {
			delete(unused, b.String())
		}
		refusal := budget.Evict(snap, z, z.Pods[0], time.Now()).Refusal
		if refusal != nil && refusal.Code == reason.PodsUnknown {
			if unknown := n.sets[refusal.Object]; unknown.Name != "" && unknown.object.CountErr == nil {
				l.report(Error, CheckBudget, unknown.Origin, "a budget selects it and its /scale has no selector, so it always "+
					"counts as down; set labelSelectorPath in its CRD, or take it out of the budget")
			}
		}
		if refusal == nil || origins[refusal.Object].Name == "" {
			continue
		}
		if found := (mistake{refusal.Object, refusal.Code, len(covering) > 1}); !reported[found] {
			reported[found] = true
			// A budget of 0 may be intended. A budget on a lone StatefulSet may have its other zones in other manifests.
			certain := refusal.Code != reason.BudgetZero && (l.live != nil || len(n.sets) > 1 || found.overlap)
			l.report(errorIf(certain), CheckBudget, origins[refusal.Object], "%s", refusal.Message)
		}
	}
	for name := range unused {
		l.report(Warning, CheckBudget, origins[name], "spec.selector.matchLabels selects the pods of no StatefulSet here; "+
			"give labels that the pods and their StatefulSets share")
	}
}

// checkBudgetFields finds unknown fields. The API server would drop them, and store a different budget than intended.
func (l *Linter) checkBudgetFields(stored located[json.RawMessage]) {
	var object struct {
		Spec map[string]json.RawMessage `json:"spec"`
	}
	var selector map[string]json.RawMessage
	// The errors are ignored here, because zpdb.Decode reports a value of the wrong type.
	_ = unmarshal(stored.object, &object)
	_ = unmarshal(object.Spec["selector"], &selector)
	check := func(path string, given map[string]json.RawMessage, schema reflect.Type) {
		var known []string
		for field := range schema.Fields() {
			known = append(known, field.Tag.Get("json"))
		}
		for _, key := range slices.Sorted(maps.Keys(given)) {
			if !slices.Contains(known, key) {
				l.report(Error, CheckBudget, stored.Origin, "%s.%s is not a field of a %s; %s",
					path, display.Truncate(key), zpdb.Kind, suggestionOr(key, known, "remove it"))
			}
		}
	}
	check("spec", object.Spec, reflect.TypeFor[zpdb.Spec]())
	check("spec.selector", selector, reflect.TypeFor[zpdb.Selector]())
}
