package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// keyRestartedAt is the annotation by which kubectl rollout restart makes a new revision.
const keyRestartedAt = "kubectl.kubernetes.io/restartedAt"

func (a *app) restart() *cobra.Command {
	var timeout time.Duration
	var skipHook bool
	cmd := &cobra.Command{
		Use:   "restart GROUP|ZONE|POD...",
		Short: "Restart groups, zones or pods within the budget",
		Long: `Restart groups, zones or pods within the budget.

A group or a zone gets a new revision, which the operator rolls out; the command returns at once.
Pods are deleted by the command itself, each as soon as the budget allows, so it has to keep running.`,
		Example: `  kubectl echelon restart ingester && kubectl echelon wait ingester
  kubectl echelon restart ingester-zone-a-3 ingester-zone-b-7 --timeout=10m`,
		Args:              argCount(1, math.MaxInt, "the names of groups, zones or pods"),
		ValidArgsFunction: a.completion(groupsZonesAndPods),
		RunE: func(cmd *cobra.Command, args []string) error {
			state, targets, err := a.resolve(cmd.Context(), args)
			if err != nil {
				return err
			}
			pods := slices.DeleteFunc(slices.Clone(targets), func(t target) bool { return t.kind != kindPod })
			switch len(pods) {
			case 0:
				return a.restartZones(cmd.Context(), state, targets)
			case len(targets):
				return a.restartPods(cmd.Context(), state, targets, timeout, skipHook)
			}
			return usage(cmd, "restart takes either pods, or groups and zones")
		},
	}
	addTimeout(cmd, &timeout, 0)
	cmd.Flags().BoolVar(&skipHook, "skip-before-restart", false,
		"Restart pods without their before-restart-url, safeToStop and stepDown, which only the operator runs")
	return cmd
}

func (a *app) restartZones(ctx context.Context, state *clusterState, targets []target) error {
	targets, unseen := state.withRemoteZones(ctx, targets)
	if unseen != nil {
		return fmt.Errorf("nothing was restarted, since no rollout could finish: %w", unseen)
	}
	zones, err := rolloutZones(targets)
	if err != nil {
		return err
	}
	for _, key := range keysOf(targets) {
		if plan := rollout.Next(rollout.Input{Snapshot: state.cluster.Snapshot(key), Now: time.Now()}); plan.Unrollable {
			i := slices.IndexFunc(plan.Reasons, func(r *reason.Reason) bool { return r.Code == reason.NotOnDelete })
			return negativeAnswer("nothing was restarted: " + plan.Reasons[i].Message)
		}
	}
	a.printNotes(state)
	// The fractional seconds make the value differ from that of another restart in the same second.
	restartedAt := time.Now().UTC().Format(time.RFC3339Nano)
	for _, z := range state.inOrder(zones) {
		change := workload.Patch{Metadata: workload.PatchMetadata{UID: z.UID}}
		change.Spec.Template.Metadata.Annotations = map[string]*string{keyRestartedAt: &restartedAt}
		home, there := state.homeOf(z)
		if _, err := home.patch(ctx, there, change); err != nil {
			return err
		}
		if z.Paused {
			a.printResult("%s has a new revision, and rolls once it is resumed", workload.Object(z.Name))
		} else {
			a.printResult("%s has a new revision, and rolls in its turn", workload.Object(z.Name))
		}
	}
	return nil
}

// restartPods tracks the pods by UID, so that a pod that something else replaces meanwhile is not restarted twice.
func (a *app) restartPods(
	ctx context.Context, state *clusterState, targets []target, timeout time.Duration, skipHook bool,
) error {
	keys := keysOf(targets)
	if err := state.readGroups(ctx, keys...); err != nil {
		return err
	}
	pending := map[group.Key][]*workload.Pod{}
	for _, t := range targets {
		_, pod := state.cluster.Snapshot(t.key).Find(t.name)
		if pod == nil {
			return fmt.Errorf("there is no pod %q in namespace %s", t.name, t.key.Namespace)
		}
		if err := state.refuseUnasked(t); err != nil && pod.Up() && !skipHook {
			return err
		}
		if !slices.Contains(pending[t.key], pod) {
			pending[t.key] = append(pending[t.key], pod)
		}
	}
	a.printNotes(state)
	// The timeout ends only the waiting. It never interrupts a wave whose pods are already claimed.
	waiting, cancel := withOptionalTimeout(ctx, timeout)
	defer cancel()
	progress, poll := a.progressPrinter(), poller{}
	for ; ; poll.sleep(waiting) {
		var refusals []string
		for _, key := range keys {
			if len(pending[key]) == 0 {
				continue
			}
			remaining, refusal, err := a.restartWave(ctx, state.session, key, pending[key])
			pending[key] = remaining
			if err != nil {
				return err
			}
			if refusal != nil && refusal.Code == reason.Decommissioning {
				return negativeAnswer(fmt.Sprintf("%s not restarted: %s", display.Count(len(remaining), "pod"), refusal.Message))
			}
			if refusal != nil {
				refusals = append(refusals,
					fmt.Sprintf("%s (%s to go): %s", remaining[0].Name, display.Count(len(remaining), "pod"), refusal.Message))
			}
		}
		if len(refusals) == 0 {
			return nil
		}
		if waiting.Err() != nil {
			return negativeAnswer(fmt.Sprintf("%v; not restarted: %s", context.Cause(waiting), strings.Join(refusals, "; ")))
		}
		progress("waiting to restart " + strings.Join(refusals, "; "))
	}
}

// refuseUnasked returns an error if the operator would call the pod before it stops it, which the plugin does not do.
func (state *clusterState) refuseUnasked(pod target) error {
	if pod.zones[0].BeforeRestartURL != "" {
		return negativeAnswer(fmt.Sprintf("nothing was restarted: pod %s has to be asked on its %s, "+
			"which only the operator does; restart its zone, or give --skip-before-restart",
			pod.name, settings.KeyBeforeRestartURL))
	}
	snap := state.cluster.Snapshot(pod.key)
	if checks := checksBeforeStop(snap.Rules()); len(checks) > 0 {
		return negativeAnswer(fmt.Sprintf("nothing was restarted: pod %s has to go through %s of %s, "+
			"which only the operator runs; restart its zone, evict the pod, or give --skip-before-restart",
			pod.name, strings.Join(checks, " and "), snap.RolloutGroup))
	}
	return nil
}

// restartWave claims and deletes the pods that may be restarted now, as the operator does. It returns the other pods,
// and the reason why they have to wait.
func (a *app) restartWave(
	ctx context.Context, s *session, key group.Key, requested []*workload.Pod,
) (remaining []*workload.Pod, refusal *reason.Reason, err error) {
	state, err := s.readState(ctx) // The budgets may have changed since the last wave.
	if err == nil {
		err = state.readGroups(ctx, key)
	}
	if err == nil {
		err = state.requireBudget() // A transaction on a part of the group would store what it takes to be changes.
	}
	if err != nil {
		return nil, nil, err
	}
	var replaced []*workload.Pod
	plan := func(snap *group.Snapshot, now time.Time) (wave []group.Disruption, _ error) {
		if err := state.requireBudget(); err != nil {
			return nil, err
		}
		remaining, replaced = nil, nil
		for _, pod := range requested {
			if _, live := snap.Find(pod.Name); live != nil && live.UID == pod.UID && !live.Terminating {
				remaining = append(remaining, live)
			} else {
				replaced = append(replaced, pod)
			}
		}
		wave, refusal = rollout.Request(snap, remaining, now)
		return wave, nil
	}
	state.guard.Writer = claimedOnly{state.cluster, state}
	_, sent, err := state.guard.Disrupt(ctx, guard.Transaction{Key: key}, plan)
	if why, waits := errors.AsType[*reason.Reason](err); waits { // Another cluster has yet to vouch for its pods.
		return remaining, why, nil
	}
	if err = cmp.Or(state.requireBudget(), err); err != nil {
		return nil, nil, err
	}
	for _, pod := range replaced {
		a.printResult("pod/%s was deleted by something else", pod.Name)
	}
	for _, d := range sent {
		if d.Err != nil && !errors.Is(d.Err, workload.ErrChanged) {
			err = cmp.Or(err, fmt.Errorf("deleting pod %s: %w", d.Pod.Name, d.Err))
			continue
		}
		a.printResult("pod/%s deleted", d.Pod.Name)
		remaining = slices.DeleteFunc(remaining, func(pod *workload.Pod) bool { return pod == d.Pod })
	}
	return remaining, refusal, err
}

// requireBudget returns an error if the user may not read what the budget is made of, or may not write the ledger.
func (state *clusterState) requireBudget() error {
	warnings := state.sortedWarnings()
	if state.nodesHidden {
		warnings = append(warnings, youLack(listNodes, "the pods' topology zones cannot be confirmed"))
	}
	if len(warnings) > 0 {
		return fmt.Errorf("no pod is restarted without its budget. %s", strings.Join(warnings, " "))
	}
	return nil
}

// claimedOnly deletes no pod whose claim could be kept only in this process, because the user may not write the ledger.
type claimedOnly struct {
	guard.Writer
	state *clusterState
}

func (c claimedOnly) DeletePod(ctx context.Context, pod *workload.Pod) error {
	if err := c.state.requireBudget(); err != nil {
		return err
	}
	return c.Writer.DeletePod(ctx, pod)
}
