package budget

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// Rollouts, drains and downscales use the same budget. This file keeps any of them from starving the others.

func denyIfReserved(snap *group.Snapshot, z *group.Zone, now time.Time) *reason.Reason {
	reservation := snap.ActiveReservation(now)
	if reservation.For != ledger.Restart {
		return nil
	}
	return reason.New(reason.GivingWay, z.Name, workload.Object(reservation.Zone),
		"the rollout of %s has been waiting and restarts its next pods first", reservation.Zone).Ending(reservation.Until)
}

// DrainReservation is how long a rollout leaves room for an eviction that is retried often. It covers several of the
// retries that kubectl drain makes every 5 s.
const DrainReservation = 20 * time.Second

// NodeDrain is an eviction that keeps being refused.
type NodeDrain struct {
	Pod   string
	Since time.Time
	// Interval is the time between its last two attempts.
	Interval time.Duration
	// HeldByChecks is for how long only the checks of a RolloutGroup have refused it.
	HeldByChecks time.Duration
}

// checkPatience is how long a rollout leaves room for an eviction that only the checks refuse. They may do so for as
// long as a pod is broken that the rollout would replace.
const checkPatience = 5 * time.Minute

// IsByChecks reports whether the checks of a RolloutGroup refused an eviction that the budget has room for.
func IsByChecks(refusal *reason.Reason) bool {
	return slices.Contains([]reason.Code{reason.BeforeRestart, reason.SteppingDown, reason.CheckFailed}, refusal.Code)
}

// NoteDrain records that the eviction of a pod keeps being refused, and reserves the next disruption for it if a
// rollout is running. The record and the reservation are each renewed before they would miss the next attempt.
func NoteDrain(snap *group.Snapshot, drain NodeDrain, now time.Time) {
	z, pod := snap.Find(drain.Pod)
	if z == nil || snap.LedgerErr != nil {
		return
	}
	room := max(DrainReservation, drain.Interval*3/2)
	if snap.Ledger.Drain.Until.Sub(now) <= room {
		snap.Ledger.Drain = ledger.NodeDrain{Pod: drain.Pod, Since: drain.Since, Until: now.Add(2 * room)}
	}
	if _, futile := futileEviction(snap, pod); futile || drain.HeldByChecks >= checkPatience {
		return
	}
	if pod != nil && waitsForRoom(Evict(snap, z, pod, now).Refusal, now) {
		AskForRoom(snap, room, now)
	}
	reservation := snap.ActiveReservation(now)
	rolling := slices.ContainsFunc(snap.RelevantZones(), func(z *group.Zone) bool {
		return z.OnDelete && !z.Paused && z.NeedsRollout()
	})
	dueForRenewal := reservation.Until.Sub(now) <= max(room/2, drain.Interval*5/4)
	if rolling && reservation.For != ledger.Restart && dueForRenewal {
		snap.Reserve(ledger.Reservation{For: ledger.Eviction, Zone: z.Name, Pod: drain.Pod, Until: now.Add(room)})
	}
}

// passingOutage is the longest time for which a pod that is down is expected to come back by itself.
const passingOutage = 10 * time.Minute

// waitsForRoom reports whether a refusal will end once the pods that are claimed or starting are available.
func waitsForRoom(refusal *reason.Reason, now time.Time) bool {
	codes := []reason.Code{reason.OtherZoneDown, reason.BudgetExhausted, reason.QuorumAtRisk}
	return refusal != nil && slices.Contains(codes, refusal.Code) &&
		(refusal.Since.IsZero() || now.Sub(refusal.Since) < passingOutage)
}

// WaitsForFutileEviction reports whether a refusal could be due to the claims of evictions that Kubernetes refuses.
func WaitsForFutileEviction(snap *group.Snapshot, refusal *reason.Reason, now time.Time) bool {
	return HasFutileEviction(snap) && waitsForRoom(refusal, now)
}

// HasFutileEviction reports whether Kubernetes keeps refusing an eviction that Echelon admits.
func HasFutileEviction(snap *group.Snapshot) bool {
	return slices.ContainsFunc(snap.Ledgers(), func(l *ledger.Ledger) bool { return len(l.Futile) > 0 })
}

// AskAgainWithin is how soon a caller of AskForRoom has to call it again while it still needs the room.
const AskAgainWithin = time.Minute

// AskForRoom makes the futile evictions wait, so that their claims expire and are not renewed. The caller will try
// again within the given time.
func AskForRoom(snap *group.Snapshot, within time.Duration, now time.Time) {
	needed := now.Add(max(within, AskAgainWithin)).UTC()
	snap.EditLedgers(func(l *ledger.Ledger) {
		l.Futile = slices.Clone(l.Futile)
		for i := range l.Futile {
			if !l.Futile[i].YieldsUntil.After(needed) {
				l.Futile[i].YieldsUntil = needed.Add(AskAgainWithin)
			}
		}
	})
}

// futileEviction returns the pod's entry that yields the longest, if a ledger has one.
func futileEviction(snap *group.Snapshot, pod *workload.Pod) (entry ledger.FutileEviction, found bool) {
	for _, l := range snap.Ledgers() {
		for _, f := range l.Futile {
			if pod != nil && f.UID == pod.UID && !f.YieldsUntil.Before(entry.YieldsUntil) {
				entry, found = f, true
			}
		}
	}
	return entry, found
}

func denyIfFutile(snap *group.Snapshot, z *group.Zone, pod *workload.Pod, now time.Time) *reason.Reason {
	entry, _ := futileEviction(snap, pod)
	if !now.Before(entry.YieldsUntil) {
		return nil
	}
	return reason.New(reason.GivingWay, z.Name, "pod/"+pod.Name,
		"an earlier eviction of pod %s was admitted and did not take effect, as happens under a PodDisruptionBudget, "+
			"so the other disruptions that are waiting go first", pod.Name).Ending(entry.YieldsUntil)
}
