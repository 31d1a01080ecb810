package simulation

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/ledger"
)

// The rules on the checks of a RolloutGroup.
const (
	SaidSafe   Rule = "a pod goes only after a yes to safeToStop"
	LeaderLast Rule = "a known leader restarts last"
	HandedOver Rule = "a leader steps down before it goes"
	UnderClaim Rule = "stepDown runs only under a claim, and never for a dry run"
)

// checkAnswerAge is how old the answer to a check may be when a decision begins. An eviction has to wait for its
// client to ask again.
var checkAnswerAge = map[cause]time.Duration{
	restart: checkTimeout + 3*time.Second, eviction: checkTimeout + 30*time.Second,
}

// checkAnswers runs just before a restart, an eviction or a guarded delete takes a pod down.
func (w *world) checkAnswers(d decision, victim *slot) {
	if !w.rolloutGroup || victim.down || victim.outage.ended.After(d.began) {
		return
	}
	fresh := d.began.Add(-checkAnswerAge[d.cause])
	// A pod that is not known to have caught up goes first, and on a failed release its own answers do not count.
	lags := w.caughtUp != "" && failedCaughtUp(w.ledgersSince(d.began), victim)
	excused := lags && victim.zone.specs.ever(d.began, func(spec specState) bool {
		return spec.template != victim.pod.settledRevision()
	})
	if w.safeToStop == peers || (w.safeToStop == itself && !excused) {
		w.checkSaidSafe(d, victim, fresh)
	}
	if w.isLeader && !excused && victim.saidFollower.Before(fresh) {
		w.checkLeader(d, victim)
	}
	w.takeDowns = append(w.takeDowns, dated[*slot]{w.now, victim})
}

func (w *world) checkSaidSafe(d decision, victim *slot, fresh time.Time) {
	// An answer from before another pod went says nothing about the group without that pod.
	// A pod goes twice on one answer if its resize turns out to be infeasible.
	for _, t := range w.takeDowns {
		goesAgain := t.value == victim && t.since.After(victim.pod.created) && victim.pod.obstacle.reason == infeasible
		if !goesAgain && t.since.Before(d.began) && t.since.After(fresh) {
			fresh = t.since
		}
	}
	agreed := func(s *slot) bool { return !s.saidSafe.Before(fresh) }
	if w.safeToStop == itself {
		if !agreed(victim) {
			w.violate(SaidSafe, "%s takes %s down, which has not agreed since %s", d.cause, victim.name, w.formatTime(fresh))
		}
		return
	}
	others := w.slotsWhere(func(s *slot) bool { return s != victim })
	if !w.mayBeAlone(d, victim) && !slices.ContainsFunc(others, agreed) {
		w.violate(SaidSafe, "%s takes %s down, and no peer has agreed since %s", d.cause, victim.name, w.formatTime(fresh))
	}
	// Under a quorum alone, a pod goes only while all the others count as up, so each of them has a say.
	for _, s := range others {
		if w.quorum && !w.topology && s.serves() && s.outage.ended.Before(d.began) && !agreed(s) {
			w.violate(SaidSafe, "%s takes %s down, and %s has not agreed since %s",
				d.cause, victim.name, s.name, w.formatTime(fresh))
		}
	}
}

// mayBeAlone reports whether a decision may have found the victim to be the only pod that the group asks for.
func (w *world) mayBeAlone(d decision, victim *slot) bool {
	return !slices.ContainsFunc(w.zones, func(z *zone) bool {
		return !z.specs.ever(d.began, func(spec specState) bool {
			return spec.replicas == 0 || (z == victim.zone && spec.replicas == 1)
		})
	})
}

// checkLeader runs for a pod that has not said lately that it is a follower.
func (w *world) checkLeader(d decision, victim *slot) {
	w.tally["takes a leader down"]++
	if w.stepDown && !w.mayBeAlone(d, victim) {
		w.violate(HandedOver, "%s takes %s down, which has not said that it is a follower", d.cause, victim.name)
	}
	if d.cause != restart || w.leader != victim {
		return
	}
	for _, z := range w.zones {
		if !z.wasAway(d.began) && !z.maybe(d.began, func(spec specState, pods podStates) bool {
			if z == victim.zone {
				pods[victim.ordinal].revision = spec.update
			}
			return (spec.paused && z != victim.zone) || w.rolled(spec, pods, w.lastPod())
		}) {
			w.violate(LeaderLast, "%s leads, and restarts before the other pods of %s", victim.name, z.name)
		}
	}
}

// checkStepDown runs when a call of stepDown reaches a pod.
func (w *world) checkStepDown(s *slot) {
	outdated := s.zone.specs.ever(s.pod.created, func(spec specState) bool {
		return spec.update != s.pod.settledRevision()
	})
	remount := s.claims.ever(s.pod.created, func(c *claim) bool { return c != nil && c.stage == awaitsNode })
	if !outdated && !remount && !s.evictionAsked {
		w.violate(UnderClaim, "%s is told to step down, and nobody wants it to go", s.name)
	}
	lostWithLedger := w.now.Before(w.ledgerLost.Add(ledger.ClaimLifetime)) // The call may have been on its way.
	if !lostWithLedger && !slices.ContainsFunc(w.storedLedger().Claims, func(c ledger.Claim) bool {
		return c.UID == s.pod.uid && w.now.Before(c.ExpiresAt())
	}) {
		w.violate(UnderClaim, "%s is told to step down, and the ledger has no claim on it", s.name)
	}
}
