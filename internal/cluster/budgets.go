package cluster

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

// StoredBudget is a ZoneAwarePodDisruptionBudget as the API server has it.
type StoredBudget struct {
	Namespace, Name string
	UID             types.UID
	Generation      int64
	Selector        workload.Labels
	// Budget is the version that is in force. If Err is set, it is the last valid version, or nil if there is none.
	Budget *zpdb.Budget
	Err    error
}

// BudgetOf trims and parses a budget.
func BudgetOf(object *unstructured.Unstructured) StoredBudget {
	b := StoredBudget{
		Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(), Generation: object.GetGeneration(),
	}
	selector, _, _ := unstructured.NestedStringMap(object.Object, "spec", "selector", "matchLabels")
	b.Selector = workload.LabelsOf(selector)
	text, err := object.MarshalJSON()
	b.Err = err
	if err == nil {
		b.Budget, b.Err = zpdb.Decode(text)
	}
	return b
}

// indexLabel returns the label under which the budget is indexed. It picks the selector's label that the fewest
// budgets are likely to share.
func (b StoredBudget) indexLabel() workload.Label {
	if len(b.Selector) == 0 {
		return workload.Label{}
	}
	isGroupLabel := func(l workload.Label) bool { return l.Value().Key == settings.KeyGroup }
	return b.Selector[max(0, slices.IndexFunc(b.Selector, isGroupLabel))]
}

// replacing returns the budget to store in place of old. If b is invalid, the last valid version stays in force.
func (b StoredBudget) replacing(old StoredBudget) StoredBudget {
	if b.Err != nil && old.UID == b.UID && old.Budget != nil {
		b.Budget, b.Selector = old.Budget, old.Selector
		b.Err = fmt.Errorf("%w (its last valid version stays in force until the operator restarts)", b.Err)
	} else if b.Err != nil {
		b.Err = fmt.Errorf("%w (it is ignored until then)", b.Err)
	}
	return b
}

// PutBudget stores a budget from a watch event. It returns the "result" label for the metric of observed budgets.
func (c *Cache) PutBudget(b StoredBudget) (result string) {
	c.edit(b.Namespace, func(idx *Index) []group.Key {
		old := idx.budgets[b.Name]
		result = b.result(old)
		// A change of labels does not raise the generation, so what comes from the labels is compared too.
		if result == "ignored" && (old.Budget == nil ||
			(old.Budget.GuardsDeletes == b.Budget.GuardsDeletes && slices.Equal(old.Budget.Warnings, b.Budget.Warnings))) {
			return nil
		}
		idx.PutBudget(b.replacing(old))
		return idx.Keys()
	})
	return result
}

func (b StoredBudget) result(old StoredBudget) string {
	switch {
	case b.Err != nil:
		return "invalid"
	case old.UID == b.UID && b.Generation <= old.Generation:
		return "ignored"
	}
	return "updated"
}

// RemoveBudget removes a budget after a watch event. It returns the metric's "result" label, as PutBudget does.
func (c *Cache) RemoveBudget(b StoredBudget) (result string) {
	c.edit(b.Namespace, func(idx *Index) []group.Key {
		result = "deleted"
		if idx.budgets[b.Name].Budget == nil {
			result = "delete-ignored"
		}
		idx.removeBudget(b.Name)
		return idx.Keys()
	})
	return result
}

// ReplaceBudgets replaces the budgets of a scope with a complete list. It returns the metric's "result" label for
// each budget.
func (c *Cache) ReplaceBudgets(scope string, all []StoredBudget) (results []string) {
	replace(c, scope, all, func(b StoredBudget) string { return b.Namespace }, func(idx *Index, budgets []StoredBudget) {
		for i, b := range budgets {
			results = append(results, b.result(idx.budgets[b.Name]))
			budgets[i] = b.replacing(idx.budgets[b.Name])
		}
		for name := range idx.budgets {
			idx.removeBudget(name)
		}
		for _, b := range budgets {
			idx.PutBudget(b)
		}
	})
	c.SetBudgetsErr(scope, nil)
	return results
}

// SetBudgetsErr records why the budgets of a scope cannot be read. A nil error means that they can.
func (c *Cache) SetBudgetsErr(scope string, err error) { c.setErr(c.budgetsErr, scope, err) }

func (c *Cache) budgetsErrFor(namespace string) error {
	return cmp.Or(c.budgetsErr[namespace], c.budgetsErr[""])
}

// Budgets returns a snapshot that holds only the valid budgets of a namespace. It is for a pod that is in no group.
func (c *Cache) Budgets(namespace string) *group.Snapshot {
	c.mu.RLock()
	defer c.mu.RUnlock()
	snap := &group.Snapshot{BudgetsErr: c.budgetsErrFor(namespace)}
	for _, b := range c.read(namespace).budgets {
		if b.Budget != nil {
			snap.Budgets = append(snap.Budgets, b.Budget)
		}
	}
	return snap
}

func (c *Cache) invalidBudgets() (n int) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, idx := range c.namespaces {
		for _, b := range idx.budgets {
			if b.Err != nil {
				n++
			}
		}
	}
	return n
}
