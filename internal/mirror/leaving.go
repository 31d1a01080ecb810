package mirror

import (
	"maps"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// TargetsChange tells the webhooks and other groups which zones are going down to which count.
type TargetsChange struct {
	targets   map[string]int
	needsRoom bool
}

// Record replaces the targets of the group's own zones in every ledger.
func (c TargetsChange) Record(snap *group.Snapshot, now time.Time) error {
	snap.EditLedgers(func(l *ledger.Ledger) {
		l.EditTargets(func(targets map[string]int) {
			maps.DeleteFunc(targets, func(zone string, _ int) bool { return snap.Zone(zone) != nil })
			maps.Copy(targets, c.targets)
		})
	})
	if c.needsRoom {
		budget.AskForRoom(snap, 0, now)
	}
	return nil
}

// addTargets plans to list the zones that have a pod that is to leave and is not Ready. A downscale whose pods are all
// Ready costs no write for this.
func (plan *Plan) addTargets(in Input, targets map[string]Target) {
	change, snap := TargetsChange{map[string]int{}, plan.needsRoom}, in.Snapshot
	for _, z := range snap.Numbered().Zones {
		count := finalCount(z, targets)
		staying := z.Staying(count)
		leaving := z.OwnPodsOutside(staying)
		missing := len(leaving) < z.Replicas-staying.Replicas
		anyDown := missing || slices.ContainsFunc(leaving, func(pod *workload.Pod) bool { return !pod.Ready })
		if anyDown && count < z.Replicas { // The pods that are to be retired show in the zone's annotation.
			change.targets[z.Name] = count
		}
	}
	listed := slices.ContainsFunc(snap.Ledgers(), func(l *ledger.Ledger) bool { return len(l.Targets) > 0 })
	if snap.LedgerErr != nil || (len(change.targets) == 0 && !listed && !change.needsRoom) {
		return
	}
	expected := *snap
	_ = change.Record(&expected, in.Now)
	if !expected.SameLedgers(snap) {
		plan.Targets = &change
	}
}

// finalCount returns the count that a zone goes down to once its leader zones have gone down too. It is the zone's own
// count if it does not go down.
func finalCount(z *group.Zone, targets map[string]Target) int {
	target := targets[z.Name]
	if !target.Known || z.NoDownscale { // The target of a leader zone in another cluster is not known either.
		return z.Replicas
	}
	if target.Leader != nil {
		return min(target.Replicas, z.FollowsDownTo(finalCount(target.Leader, targets)))
	}
	return min(target.Replicas, z.Replicas)
}

// Forget records that a person has given up pods of a zone.
type Forget struct {
	Zone     *group.Zone
	Ordinals []int
	ledger.Forgotten
}

// forgetPods plans to record the pods that the zone's forget annotation names. It leaves out those that are Ready.
func (pl *planner) forgetPods() {
	z, request := pl.z, pl.z.Forget
	handled := !request.At.After(pl.record.ForgetHandled) // It must not also give up a later pod of the same name.
	if handled || pl.Now.Sub(request.At).Abs() >= settings.RequestLifetime || pl.Snapshot.LedgerErr != nil {
		return
	}
	forget := Forget{Zone: z, Forgotten: ledger.Forgotten{By: request.By, At: request.At}}
	for _, name := range request.Pods {
		ordinal := workload.OrdinalOf(name)
		recorded := !pl.record.ForgottenPods[ordinal].At.Before(request.At)
		// A pod that was created after the request is new, and the person has not seen it.
		pod := z.AnyPod(ordinal)
		// A request from before the last downscale was about an earlier voter of that name.
		counts := z.Wants(ordinal) || (pl.Snapshot.IsRemovedVoter(z, ordinal) && !request.At.Before(pl.record.LastDownscale))
		seen := (pod == nil && counts) || (pod != nil && !pod.Created.After(request.At))
		if z.PodName(ordinal) == name && !recorded && seen && forget.AppliesTo(pod) {
			forget.Ordinals = append(forget.Ordinals, ordinal)
		}
	}
	if len(forget.Ordinals) > 0 {
		slices.Sort(forget.Ordinals)
		pl.plan.Forgets = append(pl.plan.Forgets, forget)
	}
}

// Record lists the pods as forgotten.
func (f Forget) Record(snap *group.Snapshot, _ time.Time) error {
	snap.Ledger.Edit(f.Zone.Name, func(rec *ledger.Record) {
		if !f.At.After(rec.ForgetHandled) {
			return
		}
		rec.ForgetHandled = f.At
		rec.EditForgottenPods(func(pods map[int]ledger.Forgotten) {
			for _, ordinal := range f.Ordinals {
				pods[ordinal] = f.Forgotten
			}
		})
	})
	return nil
}
