package lint

import (
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"echelon.dev/echelon/internal/display"
)

// checkPDBs checks the PodDisruptionBudgets of the pods that the operator serves.
func (l *Linter) checkPDBs(n *namespace) {
	first := map[string]string{} // by StatefulSet, the PDB that selects its pods
	sets := n.sets.sorted()
	for _, pdb := range n.pdbs.sorted() {
		selector, err := metav1.LabelSelectorAsSelector(pdb.object.Spec.Selector)
		if err != nil {
			l.report(Error, CheckPDB, pdb.Origin, "spec.selector: %s", display.Truncate(err.Error()))
			continue
		}
		pods, countKnown, served, overlaps := 0, true, false, false
		for _, set := range sets {
			s := set.object
			if !selector.Matches(labels.Set(s.raw.Spec.Template.Labels)) {
				continue
			}
			pods += s.Replicas
			countKnown = countKnown && (l.live != nil || !s.Managed())
			served = served || s.served()
			if other := first[s.Name]; other == "" {
				first[s.Name] = pdb.Name
			} else if s.served() && !overlaps {
				overlaps = true
				l.report(Error, CheckPDB, pdb.Origin, "PodDisruptionBudget %s selects the pods of %s too, "+
					"and Kubernetes evicts no pod that has two; narrow one selector", other, set.Name)
			}
		}
		if !countKnown {
			pods = 0
		}
		if served {
			l.checkPDBAllowsEviction(pdb, pods)
		}
	}
}

// checkPDBAllowsEviction finds a PodDisruptionBudget that never allows an eviction. The number of
// pods is 0 if it is not known.
func (l *Linter) checkPDBAllowsEviction(pdb located[policyv1.PodDisruptionBudget], pods int) {
	const hang = "so no eviction is ever allowed and every drain hangs"
	// Kubernetes rounds both percentages up.
	scaled := func(limit *intstr.IntOrString, total int) int {
		n, err := intstr.GetScaledValueFromIntOrPercent(limit, total, true)
		if err != nil {
			return -1 // The limit is not set, or the API server would refuse it.
		}
		return n
	}
	switch maxUnavailable, minAvailable := pdb.object.Spec.MaxUnavailable, pdb.object.Spec.MinAvailable; {
	case scaled(maxUnavailable, 100) == 0:
		l.report(Error, CheckPDB, pdb.Origin, "spec.maxUnavailable is %s, %s; raise it", maxUnavailable, hang)
	case scaled(minAvailable, 100) >= 100 && minAvailable.Type == intstr.String:
		l.report(Error, CheckPDB, pdb.Origin, "spec.minAvailable is %s, %s; lower it", minAvailable, hang)
	case pods > 0 && scaled(minAvailable, pods) >= pods:
		// It may select the pods of other workloads too.
		l.report(Warning, CheckPDB, pdb.Origin, "spec.minAvailable is %s and its StatefulSets have %s, %s; lower it",
			minAvailable, display.Count(pods, "pod"), hang)
	}
}
