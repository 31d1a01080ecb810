package simulation

import (
	"slices"
	"time"
)

// The rules on scaling.
const (
	Prepared    Rule = "no pod leaves unprepared"
	DelayServed Rule = "a delay is served in full"
	AskedFor    Rule = "replicas go only where someone asked"
	Paused      Rule = "zones shrink a pause apart"
)

// longestDownscale is how long the operator may take from planning a downscale to sending it.
const longestDownscale = 90 * time.Second

// planned is the earliest time at which a replica may have looked at the pods for a write of its own.
func planned(r *scaleRequest) time.Time {
	began := r.sent
	for _, at := range r.by.lookups {
		if at.Before(began) && r.sent.Sub(at) <= longestDownscale {
			began = at
		}
	}
	return began
}

// checkScale runs just before a new count is stored.
func (w *world) checkScale(r *scaleRequest) {
	z := r.zone
	if r.by == nil {
		w.checkOwner(r)
	} else {
		w.checkSteps(r)
		w.checkReserving(r)
	}
	if w.ownBudget() {
		w.checkResize(r)
		return
	}
	// An upscale is harmless, and may come from a cache of any age.
	if r.by != nil && r.to > z.set.replicas && !z.asked(time.Time{}, func(n int) bool { return n >= r.to }) {
		w.violate(AskedFor, "%s grows to %d, which nobody asked for", z.name, r.to)
	}
	if !z.set.losesTo(r.next()) {
		return
	}
	leaving := z.removedBy(r.next())
	d := decision{cause: downscale, began: r.reviewed}
	if r.by != nil {
		since := r.sent.Add(-longestDownscale)
		if r.to < z.set.replicas && !z.asked(since, func(n int) bool { return n <= r.to }) {
			w.violate(AskedFor, "%s shrinks to %d, which nobody has asked for since %s", z.name, r.to, w.formatTime(since))
		}
		if !z.numbered() {
			w.checkDeploymentShrinks(r)
		}
		w.checkDelay(r, leaving)
		w.checkHandedOff(leaving, planned(r))
	}
	guarded := w.prepares(z)
	switch {
	case guarded && !r.reviewed.IsZero():
	case r.by != nil:
		d.began = planned(r)
	default:
		return
	}
	if slices.ContainsFunc(leaving, func(s *slot) bool { return s.needsPreparation(d.began) }) {
		w.checkPause(z, d.began)
	}
	if guarded {
		for _, s := range leaving {
			if s.needsPreparation(d.began) && !s.app.prepared {
				w.violate(Prepared, "%s leaves with data from %s, and is not prepared", s.name, w.formatTime(s.app.dataSince))
			}
		}
		w.checkBudget(d, leaving...)
	}
}

// needsPreparation reports whether a slot had data when a decision began, and has not lost what it was told since.
func (s *slot) needsPreparation(began time.Time) bool {
	return s.hadData(began) && s.app.forgot.Before(began)
}

func (s *slot) hadData(at time.Time) bool {
	return !s.app.dataSince.IsZero() && s.app.dataSince.Before(at)
}

func (w *world) checkDelay(r *scaleRequest, leaving []*slot) {
	delay := w.delayOf(r.zone)
	for _, s := range leaving {
		switch since := s.app.delayedSince; {
		case delay == 0 || !s.needsPreparation(planned(r)):
		case since.IsZero():
			w.violate(DelayServed, "%s leaves while it is in service", s.name)
		case w.now.Sub(since) < delay-max(r.by.skew, 0):
			w.violate(DelayServed, "%s leaves after %s of its %s", s.name, w.now.Sub(since), delay)
		default:
			w.tally["serves a delay"]++
		}
	}
}

// checkPause runs for a downscale that removes a pod with data.
func (w *world) checkPause(z *zone, began time.Time) {
	if w.zonePause == 0 {
		return
	}
	// With force-replicas on a follower zone, a person bypasses the pause between zones, even
	// while another zone's downscale is in flight.
	forced := func(z *zone) bool { return z.leader != nil && z.set.force != nil }
	for _, other := range w.zones {
		excused := forced(z) || (forced(other) && other.shrank.After(began))
		if other != z && other.group == z.group && w.now.Sub(other.shrank) < w.zonePause-maxSkew && !excused {
			w.violate(Paused, "%s shrinks %s after %s", z.name, w.now.Sub(other.shrank), other.name)
		}
	}
	z.shrank = w.now
}
