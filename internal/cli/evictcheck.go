package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/cli/view"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

// checkEvictions applies the eviction rules itself. It does not ask the API server for a dry run, because under
// rollout-operator a dry run spends the budget.
func (a *app) checkEvictions(ctx context.Context, s *session, pods []*corev1.Pod) (view.Evictions, error) {
	evictions := view.Evictions{Allowed: true, Pods: []view.Eviction{}}
	checkers, checked := map[string]*evictionChecker{}, map[string]bool{}
	for _, pod := range pods {
		if checked[string(pod.UID)] {
			continue
		}
		checked[string(pod.UID)] = true
		if checkers[pod.Namespace] == nil {
			c, err := s.newEvictionChecker(ctx, pod.Namespace, pods)
			if err != nil {
				return evictions, err
			}
			checkers[pod.Namespace] = c
			a.printNotes(c.clusterState)
		}
		eviction := checkers[pod.Namespace].check(ctx, pod, time.Now())
		evictions.Pods = append(evictions.Pods, eviction)
		evictions.Allowed = evictions.Allowed && eviction.Verdict != view.Refused
	}
	return evictions, nil
}

// evictionChecker checks a series of evictions against the budgets and PodDisruptionBudgets of one namespace.
type evictionChecker struct {
	*clusterState
	pdbs []*policyv1.PodDisruptionBudget
	// after holds each group as it would be after the evictions that were allowed so far, and spent counts those evictions
	// by PodDisruptionBudget.
	after map[group.Key]*group.Snapshot
	spent map[string]int32
}

func (s *session) newEvictionChecker(
	ctx context.Context, namespace string, pods []*corev1.Pod,
) (*evictionChecker, error) {
	scoped := *s
	scoped.namespace = namespace
	state, err := scoped.readState(ctx)
	if err != nil {
		return nil, err
	}
	c := &evictionChecker{clusterState: state, after: map[group.Key]*group.Snapshot{}, spent: map[string]int32{}}
	var keys []group.Key
	for _, pod := range pods {
		if w := c.zoneOf(workload.PodOf(pod)); w != nil && !slices.Contains(keys, group.KeyOf(w)) {
			keys = append(keys, group.KeyOf(w))
		}
	}
	if err := state.readGroups(ctx, keys...); err != nil {
		return nil, err
	}
	if warnings := state.sortedWarnings(); len(warnings) > 0 {
		return nil, fmt.Errorf("cannot tell for namespace %s. %s", namespace, strings.Join(warnings, " "))
	}
	c.pdbs, err = list(ctx, s.policy.PodDisruptionBudgets(namespace).List, metav1.ListOptions{},
		func(pdb *policyv1.PodDisruptionBudget) *policyv1.PodDisruptionBudget { return pdb })
	return c, err
}

func (c *evictionChecker) zoneOf(pod *workload.Pod) *workload.Workload {
	return cmp.Or(c.cluster.Selecting(pod), c.cluster.Owner(pod.Namespace, pod.Owner))
}

func (c *evictionChecker) check(ctx context.Context, object *corev1.Pod, now time.Time) view.Eviction {
	e := view.Eviction{Namespace: object.Namespace, Pod: object.Name, Verdict: view.Allowed}
	pod := workload.PodOf(object)
	current := c.cluster.Budgets(pod.Namespace)
	after := current
	if w := c.zoneOf(pod); w != nil {
		current = c.guard.Peek(group.KeyOf(w))
		ledgersync.Prune(current, now)
		if c.after[group.KeyOf(w)] == nil {
			c.addRefusal(ctx, current)
			c.after[group.KeyOf(w)] = new(*current)
		}
		after = c.after[group.KeyOf(w)]
		current.LedgerErr = after.LedgerErr
	}
	evict := func(groupView *group.Snapshot) budget.Verdict {
		z, _ := groupView.Find(pod.Name)
		return budget.Evict(groupView, z, pod, now)
	}
	verdict, later := evict(current), evict(after).Refusal
	switch refusal := verdict.Refusal; {
	case refusal != nil:
		e.Verdict, e.Code, e.Reason, e.Until = view.Refused, refusal.Code, refusal.Advice(), refusal.Until
		return e
	case verdict.Is(budget.NotRunning):
		e.Reason = "it is " + pod.State() + ", so no budget applies"
		return e
	case verdict == budget.NotInZone:
		e.Reason = "a " + zpdb.Kind + " applies only to the pods of StatefulSets"
		if len(c.cluster.OtherKinds) > 0 {
			e.Reason += ", and of the other zones that it selects"
		}
	case later != nil:
		e.Verdict, e.Code, e.Reason = view.InTurn, later.Code, later.Message
	case verdict == budget.NotInScope:
		e.Reason = "no " + zpdb.Kind + " selects it"
	case pod.CannotRecover():
		e.Reason = "it cannot recover, so it needs no room in " + budgetName(current, pod)
	default:
		e.Reason = describeRoom(after, pod, now)
	}
	c.checkPDBs(&e, object, pod.Ready)
	if checks := checksBeforeStop(current.Rules()); len(checks) > 0 && pod.Up() && e.Verdict != view.Refused {
		e.Unasked = checks
		e.Reason += "; the operator may still wait for " + strings.Join(checks, " and ") + ", which this command does not run"
	}
	if e.Verdict == view.Allowed && verdict.Claim {
		z, _ := after.Find(pod.Name)
		budget.Claim(after, budget.Admitted(z, pod), now)
	}
	return e
}

func budgetName(snap *group.Snapshot, pod *workload.Pod) string {
	if covering := snap.Covering(pod); len(covering) > 0 {
		return covering[0].String()
	}
	return rolloutgroup.Kind + " " + snap.Name
}

// describeRoom says why the budgets let a pod go.
func describeRoom(snap *group.Snapshot, pod *workload.Pod, now time.Time) string {
	var parts []string
	if len(snap.Covering(pod)) > 0 {
		parts = append(parts, budgetName(snap, pod)+" has room")
	}
	switch rules := snap.Rules(); {
	case rules.OwnBudget() && !pod.Ready:
		parts = append(parts, "it is already down, so it needs no room in "+snap.RolloutGroup.String())
	case rules.OwnBudget():
		parts = append(parts, snap.RolloutGroup.String()+" has room: "+describeOwnBudget(snap, pod, now))
	case len(parts) == 0:
		return "no budget limits it"
	}
	return strings.Join(parts, "; ")
}

func describeOwnBudget(snap *group.Snapshot, pod *workload.Pod, now time.Time) string {
	var parts []string
	if census := budget.AvailabilityOf(snap, ledger.Eviction, now).Census(); snap.Rules().Quorum {
		text := fmt.Sprintf("%d of its %s are up, and the majority is %d",
			census.Up, display.Count(census.Voters, "voter"), census.Majority())
		if !census.CanKeepMajority() {
			text = fmt.Sprintf("no other pod is down, but a group of %d loses its majority", census.Voters)
		}
		parts = append(parts, text)
	}
	if z, _ := snap.Find(pod.Name); snap.Rules().TopologyKey != "" {
		text := "its zone is unknown, but no other pod is down"
		if zone := snap.TopologyZone(z, pod.Ordinal); zone != "" {
			text = "no pod is down outside zone " + zone
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, "; ")
}

// checkPDBs predicts how the API server applies PodDisruptionBudgets once the webhook has allowed the eviction.
func (c *evictionChecker) checkPDBs(e *view.Eviction, pod *corev1.Pod, ready bool) {
	covering := slices.DeleteFunc(slices.Clone(c.pdbs), func(pdb *policyv1.PodDisruptionBudget) bool {
		selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
		return err != nil || !selector.Matches(labels.Set(pod.Labels))
	})
	if len(covering) == 0 {
		return
	}
	pdb := covering[0]
	status, policy := pdb.Status, pdb.Spec.UnhealthyPodEvictionPolicy
	mayEvictUnready := (policy != nil && *policy == policyv1.AlwaysAllow) ||
		(status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy)
	setVerdict := func(verdict view.Verdict, format string, args ...any) {
		e.Verdict, e.Code = verdict, ""
		e.Reason = "PodDisruptionBudget " + pdb.Name + " " + fmt.Sprintf(format, args...)
	}
	switch {
	case len(covering) > 1:
		setVerdict(view.Refused, "and %s both select it, and Kubernetes evicts no such pod; narrow one selector",
			covering[1].Name)
	case !ready && mayEvictUnready:
	case status.DisruptionsAllowed == 0:
		setVerdict(view.Refused, "needs %s healthy and has %d",
			display.Count(int(status.DesiredHealthy), "pod"), status.CurrentHealthy)
	case e.Verdict != view.Allowed:
	case c.spent[pdb.Name] >= status.DisruptionsAllowed:
		setVerdict(view.InTurn, "lets %s go at a time", display.Count(int(status.DisruptionsAllowed), "pod"))
	default:
		c.spent[pdb.Name]++
	}
}
