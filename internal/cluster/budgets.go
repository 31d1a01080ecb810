package cluster

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
)

// StoredBudget is a ZoneAwarePodDisruptionBudget as the API server has it.
type StoredBudget struct {
	Namespace, Name string
	UID             types.UID
	Generation      int64
	Selector        group.Labels
	// Budget is what is in force: with Err set, the last valid version or nil.
	Budget *budget.Budget
	Err    error
}

// BudgetOf trims and parses a budget.
func BudgetOf(object *unstructured.Unstructured) StoredBudget {
	b := StoredBudget{Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(), Generation: object.GetGeneration()}
	selector, _, _ := unstructured.NestedStringMap(object.Object, "spec", "selector", "matchLabels")
	b.Selector = group.LabelsOf(selector)
	text, err := object.MarshalJSON()
	if b.Err = err; err == nil {
		b.Budget, b.Err = budget.Decode(text)
	}
	return b
}

// filedUnder picks the selector's label that the fewest budgets are likely to share.
func (b StoredBudget) filedUnder() group.Label {
	if len(b.Selector) == 0 {
		return group.Label{}
	}
	return b.Selector[max(0, slices.IndexFunc(b.Selector, func(l group.Label) bool { return l.Value().Key == group.KeyGroup }))]
}

// after keeps the last valid version in force.
func (b StoredBudget) after(old StoredBudget) StoredBudget {
	if b.Err != nil && old.UID == b.UID && old.Budget != nil {
		b.Budget, b.Selector = old.Budget, old.Selector
		b.Err = fmt.Errorf("%w (its last valid version stays in force until the operator restarts)", b.Err)
	} else if b.Err != nil {
		b.Err = fmt.Errorf("%w (it is ignored until then)", b.Err)
	}
	return b
}

// PutBudget takes a watch event. It returns the result label of the metric on budgets.
func (c *Cache) PutBudget(b StoredBudget) (result string) {
	c.edit(b.Namespace, func(x *Index) []group.Key {
		old := x.budgets[b.Name]
		// A change of labels leaves the generation as it is.
		if result = b.result(old); result == "ignored" && (old.Budget == nil || (old.Budget.GuardsDeletes == b.Budget.GuardsDeletes && slices.Equal(old.Budget.Warnings, b.Budget.Warnings))) {
			return nil
		}
		x.PutBudget(b.after(old))
		return x.Keys()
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

// RemoveBudget takes a watch event, and returns the result label too.
func (c *Cache) RemoveBudget(b StoredBudget) (result string) {
	c.edit(b.Namespace, func(x *Index) []group.Key {
		if result = "deleted"; x.budgets[b.Name].Budget == nil {
			result = "delete-ignored"
		}
		x.removeBudget(b.Name)
		return x.Keys()
	})
	return result
}

// ReplaceBudgets takes a complete list, and returns a result label for each budget.
func (c *Cache) ReplaceBudgets(scope string, all []StoredBudget) (results []string) {
	replace(c, scope, all, func(b StoredBudget) string { return b.Namespace }, func(x *Index, budgets []StoredBudget) {
		for i, b := range budgets {
			results, budgets[i] = append(results, b.result(x.budgets[b.Name])), b.after(x.budgets[b.Name])
		}
		for name := range x.budgets {
			x.removeBudget(name)
		}
		for _, b := range budgets {
			x.PutBudget(b)
		}
	})
	c.SetBudgetsErr(scope, nil)
	return results
}

// SetBudgetsErr says why the budgets of a scope cannot be read, or nil if they can.
func (c *Cache) SetBudgetsErr(scope string, err error) {
	c.mu.Lock()
	before := c.budgetsErr[scope]
	c.budgetsErr[scope] = err
	c.mu.Unlock()
	if (before == nil) != (err == nil) {
		for _, key := range c.Keys() {
			c.changed(key)
		}
	}
}

func (c *Cache) unreadable(namespace string) error {
	if err := c.budgetsErr[namespace]; err != nil {
		return err
	}
	return c.budgetsErr[""]
}

// Budgets returns every valid budget of a namespace in a view of their own, for a pod that is in no group.
func (c *Cache) Budgets(namespace string) *budget.View {
	c.mu.RLock()
	defer c.mu.RUnlock()
	v := &budget.View{BudgetsErr: c.unreadable(namespace)}
	for _, b := range c.read(namespace).budgets {
		if b.Budget != nil {
			v.Budgets = append(v.Budgets, b.Budget)
		}
	}
	return v
}

func (c *Cache) invalidBudgets() (n int) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, x := range c.namespaces {
		for _, b := range x.budgets {
			if b.Err != nil {
				n++
			}
		}
	}
	return n
}
