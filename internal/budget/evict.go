package budget

import (
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/group"
)

// Evict decides on the eviction of a pod. The zone is nil if no StatefulSet owns the pod.
func (v *View) Evict(z *group.Zone, p *group.Pod, now time.Time) Verdict {
	if p.Terminating || p.Finished() {
		return NotRunning
	}
	if p.Phase == corev1.PodPending {
		// It could turn Ready before the eviction lands, and must not count as up then.
		verdict := NotRunning
		verdict.Claim = z != nil && len(v.Covering(p)) > 0 && v.LedgerErr == nil
		return verdict
	}
	if z == nil {
		b, verdict := v.governing("", p)
		if b == nil {
			return verdict
		}
		return Verdict{Label: "sts-no-found", Status: http.StatusInternalServerError, Refusal: group.Because(group.InvalidBudget, "", b.String(),
			"%s selects pod %s, which belongs to no StatefulSet; narrow the selector, or delete the pod", b, p.Name)}
	}
	verdict := v.Census(group.Eviction, now).Admit(z, p)
	if !verdict.Claim {
		return verdict
	}
	if refusal := v.Unusable(z.Name); refusal != nil {
		return Undecided(refusal)
	}
	if refusal := v.givingWay(z, now); refusal != nil && p.Up() {
		return Later(refusal)
	}
	return verdict
}

func (v *View) givingWay(z *group.Zone, now time.Time) *group.Reason {
	turn := v.Turn(now)
	if turn.For != group.Restart {
		return nil
	}
	return group.Because(group.GivingWay, z.Name, "statefulset/"+turn.Zone,
		"the rollout of %s has been waiting and restarts its next pods first", turn.Zone).Ending(turn.Until)
}

// DrainTurn is how long a rollout leaves room for an eviction that it kept
// out: several of the retries that kubectl drain makes every 5 s.
const DrainTurn = 20 * time.Second

// ReserveForDrain asks a rollout to leave room for an eviction in a zone. It
// reports whether that changed the view: not without a rollout, not during the
// rollout's own turn, and not while a reservation has half its time left.
func (v *View) ReserveForDrain(zone string, now time.Time) bool {
	turn := v.Turn(now)
	rolling := slices.ContainsFunc(v.everyZone(), func(z *group.Zone) bool { return z.OnDelete && !z.Paused && z.Rolling() })
	if !rolling || v.LedgerErr != nil || turn.For == group.Restart || turn.Until.Sub(now) > DrainTurn/2 {
		return false
	}
	v.Reserve(group.Turn{For: group.Eviction, Zone: zone, Until: now.Add(DrainTurn)})
	return true
}
