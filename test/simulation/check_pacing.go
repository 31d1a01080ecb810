package simulation

import (
	"slices"
	"time"
)

// The rules on the pace of a rollout.
const (
	Due       Rule = "only pods that are due restart"
	InBatches Rule = "waves keep to their batches"
	InOrder   Rule = "zones and pods keep their order"
	InWindow  Rule = "waves start inside the window"
	Proven    Rule = "a revision proves itself before the next zone gets it"
	Healthy   Rule = "a wave needs a passing health query"
	Consented Rule = "a pod agrees to its restart"
)

const (
	// answerAge is how old a positive answer of a pod's hook or a health query may be when a decision begins.
	answerAge = 30 * time.Second
	// unobservedSoakEnd is how long before a soak is found to be over its pods may last have been looked at.
	unobservedSoakEnd = 30*time.Second + maxSkew
)

// analysisRecord is what the checks know of the soaks and health queries of a zone's revisions.
type analysisRecord struct {
	// A zone runs its analysis without the pod that goes last, and again when that pod has followed.
	withoutLast, whole analysis
	// movedOn means that all of its pods have been Ready on another revision than the first.
	movedOn bool

	healthy      time.Time // when its query last passed
	wasUnhealthy bool
}

// analysis follows the revisions of some of a zone's pods.
type analysis struct {
	// revision is the one on which those pods have been, with all pods Ready, since began. It is zero if there is none.
	revision revision
	began    time.Time
	proven   []revision
}

// noPod is an ordinal that no pod has.
const noPod = -1

// lastPod returns the ordinal that rollout-last selects in every zone, or noPod.
func (w *world) lastPod() int {
	if w.leaderPodLast {
		return 0
	}
	return noPod
}

// rolled reports whether every pod outside the rollout partition, except one ordinal, is on
// the update revision or gone.
func (w *world) rolled(spec specState, pods podStates, except int) bool {
	for i := range spec.from(w.partition) {
		if i != except && pods[i].revision != 0 && pods[i].revision != spec.update {
			return false
		}
	}
	return true
}

// rolledButForLeavers reports whether a zone may have rolled by skipping last copies that are to leave.
// Its analysis begins then.
func (w *world) rolledButForLeavers(z *zone, spec specState, pods podStates, except int) bool {
	return w.budget == byPartition && z.asked(time.Time{}, func(n int) bool {
		staying := spec
		staying.replicas = n
		return n > w.partition && n < spec.replicas && w.rolled(staying, pods, except)
	})
}

func (w *world) observeAnalysis(z *zone, spec specState, pods podStates) {
	if w.soak == 0 && !w.health {
		return
	}
	w.followAnalysis(z, &z.whole, spec, pods, noPod)
	w.followAnalysis(z, &z.withoutLast, spec, pods, w.lastPod())
}

func (w *world) followAnalysis(z *zone, a *analysis, spec specState, pods podStates, except int) {
	w.concludeAnalysis(a)
	allReady := w.rolled(spec, pods, except) || w.rolledButForLeavers(z, spec, pods, except)
	reached := false
	for i := range spec.from(0) {
		allReady = allReady && pods[i].up
		reached = reached || (i != except && spec.position(i) >= w.partition)
	}
	switch {
	case !reached: // no pod gets the revision
		a.prove(spec.update)
		a.revision, z.movedOn = 0, z.movedOn || spec.update != 1
	case !allReady:
		a.revision = 0
	case a.revision != spec.update:
		a.revision, a.began, z.movedOn = spec.update, w.now, z.movedOn || spec.update != 1
	}
}

func (w *world) concludeAnalysis(a *analysis) {
	if a.revision != 0 && !a.revision.unhealthy() && w.now.Sub(a.began) >= w.soak-unobservedSoakEnd {
		a.prove(a.revision)
	}
}

func (a *analysis) prove(r revision) {
	if !slices.Contains(a.proven, r) {
		a.proven = append(a.proven, r)
	}
}

func (t *analysisRecord) prove(r revision) {
	t.withoutLast.prove(r)
	t.whole.prove(r)
}

// checkDeletion runs just before the operator deletes a pod.
func (w *world) checkDeletion(s *slot, d decision) {
	z := s.zone
	handedOff := !s.app.handOff.confirmed.IsZero()
	if z.maybe(d.began, func(spec specState, pods podStates) bool {
		return !spec.has(s.ordinal) && (!pods[s.ordinal].up || handedOff)
	}) {
		w.tally["deletes a pod that a downscale left behind"]++
		w.checkBudget(d, s)
		return
	}
	w.checkRestart(s, d)
	w.await(s)
}

// checkRestart runs just before the operator takes a pod down for a rollout, by a delete or by a change in place.
func (w *world) checkRestart(s *slot, d decision) {
	if w.afterRestart && (s.pod.created.After(w.began) || s.restartedInPlace) {
		// The operator cannot know that a replacement has caught up until it has stored the answer.
		s.outage.ended = w.now
	}
	if serving := !s.down && !s.outage.ended.After(d.began); serving && !s.zone.bad {
		w.checkTurn(s, d)
		if fresh := d.began.Add(-answerAge); w.beforeRestart && s.app.stop.confirmed.Before(fresh) {
			w.violateUnlessPromoted(d, Consented, "%s restarts, and has not agreed since %s", s.name, w.formatTime(fresh))
		}
	}
	w.checkAnswers(d, s)
	w.checkBudget(d, s)
	w.checkDue(s, d)
}

// checkTurn runs before a rollout reaches a pod that serves.
func (w *world) checkTurn(s *slot, d decision) {
	if s.position() < w.partition && !w.needsRemount(s, d) {
		w.violate(Due, "%s restarts inside the partition", s.name)
	}
	w.checkBatch(s, d)
	if !w.isLeader && w.caughtUp == "" { // Leaders and pods that lag have an order of their own.
		w.checkOrder(s, d)
	}
	w.checkGates(s, d)
}

func (w *world) checkDue(s *slot, d decision) {
	remount := w.needsRemount(s, d)
	if remount {
		w.tally["restarts a pod for its file system"]++
	}
	if !s.zone.maybe(d.began, func(spec specState, pods podStates) bool {
		return (remount || spec.update != s.pod.revision || pods[s.ordinal].revision == betweenRevisions) && !spec.paused
	}) {
		w.violate(Due, "%s restarts, though it is up to date or its zone is paused", s.name)
	}
}

// await keeps a slot down until its next pod has caught up. A promotion may pass that gate at any time.
func (w *world) await(s *slot) {
	s.awaited = w.afterRestart && !s.zone.bad && s.wanted() && !w.promotion.given
}

func (w *world) checkBatch(victim *slot, d decision) {
	if w.batches == "" {
		return
	}
	z := victim.zone
	mayBeMany := w.batches == canary && z.maybe(d.began, func(spec specState, pods podStates) bool {
		for i := range spec.from(w.partition) {
			if pods[i].revision == spec.update && pods[i].up {
				return true
			}
		}
		return false
	})
	for _, s := range z.slots {
		if s != victim && w.known(d, s, func(c cause) bool { return c == restart && !mayBeMany }) {
			w.violate(InBatches, "%s restarts while %s", victim.name, w.describeDown(s))
		}
	}
}

func (w *world) checkOrder(victim *slot, d decision) {
	z := victim.zone
	// Only a pod that goes last waits for the pods that go last in the earlier zones.
	except := w.lastPod()
	if victim.ordinal == except {
		w.checkGoesLast(victim, d)
		except = noPod
	}
	hasAnalysis := w.soak > 0 || w.health
	for _, earlier := range w.zones {
		if earlier.group != z.group || w.place(earlier) >= w.place(z) || (!w.reversed && !hasAnalysis && w.batches == "") {
			continue
		}
		// A zone without a StatefulSet cannot be rolled.
		if !earlier.numbered() || earlier.wasAway(d.began) || w.maySkip(earlier, d) {
			continue
		}
		// Later zones may roll ahead of a paused zone, but not ahead of its analysis.
		pausedOrRolled := func(spec specState, pods podStates) bool { return spec.paused || w.rolled(spec, pods, except) }
		if !earlier.maybe(d.began, pausedOrRolled) {
			w.violate(InOrder, "%s restarts before %s has rolled", victim.name, earlier.name)
		}
		a := &earlier.withoutLast
		if except == noPod {
			a = &earlier.whole
		}
		w.concludeAnalysis(a)
		proven := func(spec specState) bool {
			return spec.update == 1 || slices.Contains(a.proven, spec.update)
		}
		if hasAnalysis && !earlier.specs.ever(d.began, proven) {
			w.violateUnlessPromoted(d, Proven, "%s restarts before %s has proved itself in %s",
				victim.name, earlier.set.status.update, earlier.name)
			earlier.prove(earlier.set.status.update)
		}
	}
}

// checkGoesLast requires the other pods of the whole group to have restarted. A paused zone is not waited for.
func (w *world) checkGoesLast(victim *slot, d decision) {
	for _, z := range w.zones {
		if z.group != victim.zone.group || !z.numbered() || z.wasAway(d.began) || w.maySkip(z, d) {
			continue
		}
		if !z.maybe(d.began, func(spec specState, pods podStates) bool {
			return (spec.paused && z != victim.zone) || w.rolled(spec, pods, victim.ordinal)
		}) {
			w.violate(InOrder, "%s goes last, and restarts before the other pods of %s", victim.name, z.name)
		}
	}
}

// maySkip reports whether a decision may have taken a pod of the zone for a last copy that is to leave.
func (w *world) maySkip(z *zone, d decision) bool {
	return w.budget == byPartition && z.specs.ever(d.began, func(spec specState) bool {
		return z.asked(time.Time{}, func(n int) bool { return n < spec.replicas })
	})
}

func (w *world) checkGates(victim *slot, d decision) {
	z, fresh := victim.zone, d.began.Add(-answerAge)
	if w.closedUntil > 0 && d.began.Sub(w.began) >= w.closedFrom && d.made.Sub(w.began) < w.closedUntil {
		w.violateUnlessPromoted(d, InWindow, "%s restarts while the window is shut", victim.name)
	}
	// A query that fails on a bad release must not keep that release in place.
	reverting := z.specs.ever(d.began, func(spec specState) bool { return spec.update == 1 })
	replacingFailedRevision := z.wasUnhealthy && (victim.pod.settledRevision() != 1 || z.movedOn)
	// The query is about a revision, and may have passed long before a file system needs a restart.
	remount := victim.pod.settledRevision() == z.set.status.update && w.needsRemount(victim, d)
	if w.health && z.healthy.Before(fresh) && !reverting && !replacingFailedRevision && !remount {
		w.violateUnlessPromoted(d, Healthy, "%s restarts, and the query has not passed since %s",
			victim.name, w.formatTime(fresh))
	}
}

// promotion is a person's approval for one wave to pass one gate.
type promotion struct {
	given bool
	rule  Rule
	wave  time.Time // when the decision that used it began
}

// violateUnlessPromoted records a violation, unless a promotion covers it.
func (w *world) violateUnlessPromoted(d decision, rule Rule, format string, args ...any) {
	switch used := (promotion{true, rule, d.began}); w.promotion {
	case promotion{given: true}:
		w.tally["passes a gate on a promotion"]++
		w.promotion = used
	case used:
	default:
		w.violate(rule, format, args...)
	}
}
