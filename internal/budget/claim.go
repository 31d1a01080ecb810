package budget

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/workload"
)

// Claim counts the pods of the disruptions as down, in every ledger. The disruptions must all have the same cause.
func Claim(snap *group.Snapshot, disruptions []group.Disruption, now time.Time) {
	for _, d := range disruptions {
		snap.ReliesOnPods = snap.ReliesOnPods || (d.Action == group.Resize && d.Pod.Up())
		if d.Action == group.Finish && len(d.Pod.Update.Restarts) > 0 && hasToCatchUp(snap, d.Zone) {
			snap.EditLedgers(func(l *ledger.Ledger) { l.NoteRestartInPlace(d.Pod, d.Zone.Qualifier()) })
		}
	}
	disruptions = NeedingClaims(disruptions)
	if len(disruptions) == 0 {
		return
	}
	cause, pods := disruptions[0].Cause, make([]*workload.Pod, len(disruptions))
	for i, d := range disruptions {
		pods[i] = d.Pod
	}
	snap.TakingDown = slices.Concat(snap.TakingDown, pods)
	snap.EditLedgers(func(l *ledger.Ledger) {
		for _, earlier := range l.Claims {
			if earlier.Cause == ledger.Eviction && disruptions[0].Action == group.Admit && earlier.UID == pods[0].UID {
				l.NoteFutile(earlier)
			}
		}
		l.Claim(cause, now, pods...)
		for _, d := range disruptions {
			if d.Action == group.Update {
				l.LimitToUpdate(d.Pod.UID, d.Zone.UpdateRevision)
			}
			if d.Action == group.StepDown {
				l.LimitToStepDown(d.Pod.UID, cause)
			} else if hasToCatchUp(snap, d.Zone) {
				l.AddCatchUp(ledger.CatchUp{Pod: d.Pod.Name, Replaces: d.Pod.UID, Qualifier: d.Zone.Qualifier()})
			}
		}
		if l.Reservation.For == cause {
			l.Reservation = ledger.Reservation{}
		}
		if slices.ContainsFunc(pods, func(pod *workload.Pod) bool { return pod.Name == l.Drain.Pod }) {
			l.Drain = ledger.NodeDrain{}
		}
	})
}

// NeedingClaims returns the disruptions that take a pod down.
func NeedingClaims(disruptions []group.Disruption) []group.Disruption {
	return slices.DeleteFunc(slices.Clone(disruptions), func(d group.Disruption) bool { return !d.Action.NeedsClaim() })
}

// hasToCatchUp reports whether the zone has an after-restart hook, or had one before it left the group.
func hasToCatchUp(snap *group.Snapshot, z *group.Zone) bool {
	member, _ := snap.Ledger.Member(z.Name)
	return z.HasAfterRestartHook() || (slices.Contains(snap.Absent, z) && member.AfterRestart)
}

// Admitted is the disruption that someone else's eviction or delete of a pod makes.
func Admitted(z *group.Zone, pod *workload.Pod) []group.Disruption {
	return []group.Disruption{{Zone: z, Pod: pod, Action: group.Admit, Cause: ledger.Eviction}}
}
