package simulation

import (
	"slices"
	"time"
)

// The checks keep their own record of the model, and use none of the operator's rules.

// zoneRecord is what the checks know of a zone.
type zoneRecord struct {
	targets timeline[target]
	specs   timeline[specState]
	states  timeline[podStates]
	// shrank is when Echelon last let pods with data leave.
	shrank time.Time
	// grewWatched means that it first grew after the operator had had a look at it.
	grewWatched bool
	// labelled lists the values that its rollout-group has had.
	labelled []string
	// formerGroup is the group that it has left, until it is fully available.
	formerGroup string
	// listedSize is its size in each group's ledger when it was last deleted. Later growth cannot be known.
	listedSize map[string]int
	// probesGivenUp means that a replica had cause to take its probes to be blocked.
	probesGivenUp bool

	// shortfall is how many pods a Deployment lacks, and evicted is how many of those were evicted.
	shortfall, evicted int

	analysisRecord
}

// target is the count that a zone is asked to have, with the ordinals that it is asked to have reserved.
type target struct {
	known bool
	ordinals
}

type specState struct {
	ordinals
	// update is the template that the StatefulSet controller has seen.
	template, update revision
	paused           bool
	volumeSize       gibibytes
	away             bool // its StatefulSet is deleted, or being so
}

type podStates [maxOrdinals]podState

type podState struct {
	revision  revision // zero while there is no pod
	up, ready bool
}

// maybe reports whether a reader of the zone could have found a match from a time on.
// The StatefulSet and its pods are two reads, so any two of their states may be seen together.
func (z *zone) maybe(since time.Time, match func(specState, podStates) bool) bool {
	return z.specs.ever(since, func(spec specState) bool {
		return z.states.ever(since, func(pods podStates) bool { return match(spec, pods) })
	})
}

func (z *zone) wasAway(since time.Time) bool {
	return z.specs.ever(since, func(spec specState) bool { return spec.away })
}

// asked reports whether a zone has had a known target that matches, at any moment from a time on.
func (z *zone) asked(since time.Time, match func(replicas int) bool) bool {
	return z.targets.ever(since, func(t target) bool { return t.known && match(t.replicas) })
}

// askedAtMost reports whether a zone, or one that it follows, has ever been asked for no more than that count.
func (z *zone) askedAtMost(count int) bool {
	return z != nil && (z.asked(time.Time{}, func(n int) bool { return n <= count }) || z.leader.askedAtMost(count))
}

// askedToLeave is when a target first did not keep the slot, or zero.
func (s *slot) askedToLeave() time.Time {
	return s.zone.targets.first(func(t target) bool { return t.known && !t.has(s.ordinal) })
}

func (w *world) targetOf(z *zone) target {
	t := target{ordinals: z.set.ordinals}
	t.replicas, t.known = w.countFor(z)
	if z.set.desiredReserved != "" {
		t.reserved = parseOrdinals(z.set.desiredReserved)
	}
	return t
}

func (w *world) countFor(z *zone) (count int, known bool) {
	switch {
	case z.set.force != nil:
		return *z.set.force, true
	case z.leader != nil:
		count = z.leader.set.replicas
	case z.mirrors && !w.reference.unreadable:
		count = (w.partOf(z) + w.perPod() - 1) / w.perPod()
	case w.rolloutGroup && !z.mirrors:
		return z.wish, true
	default:
		return 0, false
	}
	count = max(count, w.minReplicas)
	if w.maxReplicas > 0 {
		count = min(count, w.maxReplicas)
	}
	return count, true
}

// partOf is how much of the reference's count falls to a zone. Equal shares are dealt out like cards.
func (w *world) partOf(z *zone) int {
	if w.shares {
		return (w.reference.replicas + w.zoneCount - 1 - w.rank(z)) / w.zoneCount
	}
	return w.reference.replicas
}

func (w *world) observeTargets() {
	for _, z := range w.zones {
		z.targets.record(w.now, w.targetOf(z))
	}
}

func (w *world) observeZone(z *zone) {
	var pods podStates
	for i, s := range z.slots {
		if s.pod != nil {
			pods[i].revision, pods[i].up, pods[i].ready = s.pod.settledRevision(), s.pod.up(), s.pod.ready
		}
	}
	spec := specState{
		ordinals: z.set.ordinals, template: z.set.template, update: z.set.status.update, paused: z.set.paused,
		volumeSize: z.set.volumeSize, away: z.set.gone || z.set.deleting,
	}
	if label := z.key().Name; !slices.Contains(z.labelled, label) {
		z.labelled = append(z.labelled, label)
	}
	if !slices.ContainsFunc(z.slots, func(s *slot) bool { return s.down }) {
		z.formerGroup = ""
	}
	z.specs.record(w.now, spec)
	z.states.record(w.now, pods)
	z.observeShortfall(spec.replicas - pods.up())
	w.observeAnalysis(z, spec, pods)
}

// slotRecord is what the checks know of a slot.
type slotRecord struct {
	down, wasWanted bool
	outage          outage // the present one, or else the last
	// blame describes the outage that the current change is about to begin.
	blame *outage
	// awaited means that Echelon took its pod down, and no replacement has said that it has caught up.
	awaited bool
	// restartedInPlace means that an update has restarted a container of one of its pods.
	restartedInPlace bool
	// joinAdmitted is when the decision ended that last added it to a quorum.
	joinAdmitted time.Time
}

// outage is a stretch of time in which a slot is down.
type outage struct {
	cause        cause
	since, ended time.Time
}

// observe follows every change to a slot.
func (w *world) observe(s *slot) {
	if !s.zone.numbered() {
		return
	}
	wanted := s.wanted()
	if !wanted && (s.pod == nil || s.pod.terminating) {
		s.app, s.awaited = app{}, false
	}
	down := s.pod != nil
	if wanted {
		down = !s.pod.up() || s.awaited || s.behind || s.app.handOff.begun() || w.aboutToStop(s.pod)
	}
	switch {
	case down && s.blame != nil:
		s.outage = *s.blame
	case down && (!s.down || wanted != s.wasWanted):
		s.outage = outage{cause: external, since: w.now}
	case s.down && !down:
		s.outage.ended = w.now
	}
	s.down, s.wasWanted, s.blame = down, wanted, nil
}
