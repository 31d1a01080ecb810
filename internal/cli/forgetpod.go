package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// lostPods is the pods of one zone that the user gives up, as they were when the command began.
type lostPods struct {
	zone *group.Zone
	// ordinals is in ascending order.
	ordinals []int
	// removedVoters holds those of them that have left a quorum already.
	removedVoters []int
}

func (a *app) forgetPods(ctx context.Context, args []string, timeout time.Duration) error {
	state, targets, err := a.resolve(ctx, args)
	if err != nil {
		return err
	}
	if err := state.readGroups(ctx, keysOf(targets)...); err != nil {
		return err
	}
	all, err := state.findLostPods(targets)
	if err != nil {
		return err
	}
	for _, key := range keysOf(targets) {
		snap := state.guard.Peek(key)
		state.addRefusal(ctx, snap)
		if snap.LedgerErr != nil {
			return fmt.Errorf("nothing was forgotten: %w", snap.LedgerErr)
		}
	}
	for _, lost := range all {
		by, err := state.forget(ctx, lost, timeout)
		if err != nil {
			return err
		}
		for _, ordinal := range lost.ordinals {
			outcome := "may leave without its preparation, unless it turns Ready first"
			if slices.Contains(lost.removedVoters, ordinal) {
				outcome = "no longer counts as a voter"
			}
			a.printResult("pod/%s %s; recorded for %s", lost.zone.PodName(ordinal), outcome, by)
		}
	}
	return nil
}

// findLostPods sorts the pods by zone. It refuses them all if one is Ready or does not exist.
func (state *clusterState) findLostPods(targets []target) (all []lostPods, _ error) {
	for _, t := range targets {
		snap := state.guard.Peek(t.key)
		z, ordinal := snap.Zone(t.zones[0].Name), workload.OrdinalOf(t.name)
		switch pod := z.AnyPod(ordinal); {
		case state.missesRolloutGroup(snap):
			return nil, fmt.Errorf("nothing was forgotten. %s", strings.Join(state.sortedWarnings(), " "))
		case pod == nil && !z.Wants(ordinal) && !snap.IsRemovedVoter(z, ordinal):
			return nil, fmt.Errorf("nothing was forgotten: there is no pod %s, and %s does not ask for it",
				t.name, workload.Describe(z.Name))
		case pod != nil && pod.Ready:
			return nil, negativeAnswer(fmt.Sprintf("nothing was forgotten: pod %s is Ready, so it may still serve and "+
				"has to be prepared before it leaves; if its node is lost, try again once Kubernetes marks the pod "+
				"as not Ready", t.name))
		}
		i := slices.IndexFunc(all, func(lost lostPods) bool { return lost.zone.Name == z.Name })
		if i < 0 {
			i, all = len(all), append(all, lostPods{zone: z})
		}
		all[i].ordinals = append(all[i].ordinals, ordinal)
		slices.Sort(all[i].ordinals)
		if snap.IsRemovedVoter(z, ordinal) {
			all[i].removedVoters = append(all[i].removedVoters, ordinal)
		}
	}
	return all, nil
}

// forget asks the operator to give up the pods, and returns the name under which it has recorded that.
func (state *clusterState) forget(ctx context.Context, lost lostPods, timeout time.Duration) (string, error) {
	by, now, err := state.requester(ctx)
	if err != nil {
		return "", err
	}
	z, forget := lost.zone, settings.Forget{By: by, At: now}
	record := state.guard.Peek(z.Key()).Ledger.Zones[z.Name]
	// The operator ignores a request that is no newer than its records, or that is dated before the last downscale, or
	// before the pod was created or last Ready. Those times come from other clocks, and now is cut to the second.
	forget.At = timing.Latest(forget.At, timing.Latest(record.ForgetHandled.Add(time.Millisecond), record.LastDownscale))
	for _, ordinal := range lost.ordinals {
		forget.At = timing.Latest(forget.At, record.ForgottenPods[ordinal].At.Add(time.Millisecond))
		if pod := z.AnyPod(ordinal); pod != nil {
			forget.At = timing.Latest(forget.At, timing.Latest(pod.Created, pod.Transition))
		}
		forget.Pods = append(forget.Pods, z.PodName(ordinal))
	}
	// A ledger that is only in the operator's memory cannot be read, so the Event is then the only evidence.
	announcedBefore, eventsErr := state.timesAnnounced(ctx, lost)
	recorded := func(ctx context.Context) (bool, error) {
		done, err := state.forgottenOrGone(ctx, lost, forget.At)
		if done || eventsErr != nil {
			return done, err
		}
		if announced, _ := state.timesAnnounced(ctx, lost); announced > announcedBefore {
			return true, nil
		}
		return false, err
	}
	return by, state.submit(ctx, request{
		zone: z, key: settings.KeyForget, value: forget.String(), recorded: recorded,
		what: "the request to forget " + z.DescribePods(lost.ordinals),
	}, timeout)
}

// forgottenOrGone reports whether each of the pods is in the ledger or has left, which also ends its entry there.
func (state *clusterState) forgottenOrGone(ctx context.Context, lost lostPods, at time.Time) (bool, error) {
	z := lost.zone
	if err := state.guard.Reread(ctx, z.Key()); err != nil {
		return false, err
	}
	snap := state.guard.Peek(z.Key())
	for _, ordinal := range lost.ordinals {
		if !snap.Ledger.Zones[z.Name].ForgottenPods[ordinal].At.Before(at) {
			continue
		}
		if snap.IsRemovedVoter(z, ordinal) {
			return false, nil
		}
		if left, err := state.hasLeft(ctx, z, ordinal); !left || err != nil {
			return false, err
		}
	}
	return true, nil
}

// hasLeft reports whether the zone has stopped asking for a pod. If it did not ask for it before, the pod must be gone.
func (state *clusterState) hasLeft(ctx context.Context, z *group.Zone, ordinal int) (bool, error) {
	if !z.Wants(ordinal) {
		pod, err := state.cluster.GetPod(ctx, z.Namespace, z.PodName(ordinal))
		return pod == nil, err
	}
	live, err := state.cluster.GetWorkload(ctx, z.Namespace, z.Name)
	return live != nil && !live.Wants(ordinal), err
}

// timesAnnounced counts how often the zone's Events say that these pods were given up.
func (state *clusterState) timesAnnounced(ctx context.Context, lost lostPods) (times int, _ error) {
	z := lost.zone
	selector := fields.Set{"involvedObject.uid": string(z.UID), "reason": string(reason.PodForgotten)}
	counts, err := list(ctx, state.core.Events(z.Namespace).List, metav1.ListOptions{FieldSelector: selector.String()},
		func(event *corev1.Event) int {
			if !strings.Contains(event.Message, " "+z.DescribePods(lost.ordinals)+",") {
				return 0
			}
			return max(1, int(event.Count))
		})
	for _, count := range counts {
		times += count
	}
	return times, err
}

// podsThatAreDown lists the pods of the namespace's zones that are missing or not Ready, and the removed voters.
func (state *clusterState) podsThatAreDown() (names []string) {
	for _, key := range state.cluster.Keys() {
		snap := state.guard.Peek(key)
		for _, z := range snap.Zones {
			for _, ordinal := range snap.Ledger.Zones[z.Name].RemovedVoters {
				names = append(names, z.PodName(ordinal))
			}
			for _, pod := range z.Pods {
				if !pod.Ready {
					names = append(names, pod.Name)
				}
			}
			// A runaway upscale may ask for millions of pods.
			for ordinal := range z.Resized(min(z.Replicas, settings.MaxReplicas)).All {
				if z.AnyPod(ordinal) == nil {
					names = append(names, z.PodName(ordinal))
				}
			}
		}
	}
	return names
}
