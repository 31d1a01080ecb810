package simulation

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"echelon.dev/echelon/internal/settings"
)

// The rules on taking pods down.
const (
	OneZone      Rule = "one zone at a time"
	WithinBudget Rule = "no more pods down than the budget allows"
	CopyLeft     Rule = "a partition keeps its last copy"
)

type cause string

const (
	// external is any failure that Echelon has no say in.
	external     cause = "a mishap"
	restart      cause = "a restart"
	eviction     cause = "an eviction"
	upscale      cause = "an upscale"
	downscale    cause = "a downscale"
	decommission cause = "a decommission"
)

// decision is Echelon's approval of a disruption. Nothing can stop a pod from failing after it
// was looked at, so a decision has to allow for the external failures from before it began,
// and for Echelon's other decisions whenever they were made.
type decision struct {
	cause       cause
	by          *process // nil for an admission
	began, made time.Time
}

func (w *world) covered(z *zone) bool { return w.ownBudget() || (w.budget != noBudget && z.inBudget) }

// checkBudget runs just before a decision takes pods of one zone down.
func (w *world) checkBudget(d decision, victims ...*slot) {
	for _, s := range victims {
		switch {
		case s.down:
		case !s.outage.ended.After(d.began) || (d.cause != downscale && s.pod.created.After(d.made)):
			if w.ownBudget() {
				w.checkOwnBudget(d, s)
			} else {
				w.checkOtherZones(d, s)
			}
			w.checkOwnZone(d, s)
			w.checkLastCopy(d, s)
			s.blame = &outage{cause: d.cause, since: w.now}
			if w.firstSite() != w.sites[0] && s.zone.set.annotations[settings.KeyClusters] == string(w.order) {
				w.tally["takes a pod down under a ledger that has moved"]++
			}
		case d.cause != downscale:
			// It was down when it was looked at, and so cost nothing. Later decisions have to know of it.
			s.blame = &outage{cause: external, since: d.made}
		}
	}
}

// known reports whether a decision has to allow for a slot being down.
// The function rival reports whether a decision of that cause and this one exclude each other.
func (w *world) known(d decision, s *slot, rival func(cause) bool) bool {
	o := s.outage
	down := s.down
	if (d.cause == downscale || d.cause == decommission) && w.leavesAnyway(d, s) {
		return false
	}
	if w.noticeable(d, s) && !down {
		return true
	}
	if !down && s.wanted() && o.since.Before(d.began) {
		down = w.now.Before(s.pod.transition.Add(s.zone.minReady - w.clockError(d.by)))
	}
	return down && (o.since.Before(d.began) || (o.cause != external && rival(o.cause)))
}

// leavesAnyway reports whether a decision may have found a slot not Ready while it was asked to leave. No downscale
// waits for such a pod.
func (w *world) leavesAnyway(d decision, s *slot) bool {
	asked := !s.askedToLeave().IsZero() || s.zone.leader.askedAtMost(s.ordinal)
	return s.zone.maybe(d.began, func(spec specState, pods podStates) bool {
		return (asked || !spec.has(s.ordinal)) && !pods[s.ordinal].ready
	})
}

// clockError is how much too early a replica may think that a wait from a pod's timestamp is over.
// Without a replica it assumes the worst, since any replica may have answered a review.
func (w *world) clockError(proc *process) time.Duration {
	switch {
	case proc != nil:
		return time.Second + max(proc.skew, 0)
	case w.skewed:
		return time.Second + maxSkew
	}
	return time.Second
}

// onlyCopy reports whether no other zone is meant to have a copy of the slot's data partition.
func (w *world) onlyCopy(s *slot) bool {
	copied := func(z *zone) bool { return z != s.zone && w.covered(z) && z.slots[s.ordinal].wanted() }
	return w.budget == byPartition && w.covered(s.zone) && s.wanted() && !slices.ContainsFunc(w.zones, copied)
}

func (w *world) checkLastCopy(d decision, victim *slot) {
	if w.budget != byPartition || !w.covered(victim.zone) || (d.cause != restart && d.cause != eviction) {
		return
	}
	i := victim.ordinal
	hadCopy := func(z *zone) bool {
		return z != victim.zone && w.covered(z) && z.maybe(d.began, func(spec specState, pods podStates) bool {
			return spec.has(i) && pods[i].up
		})
	}
	leaving := victim.zone.specs.ever(d.began, func(spec specState) bool { return !spec.has(i) })
	if !leaving && !slices.ContainsFunc(w.zones, hadCopy) && (d.cause == eviction || !w.promotion.given) {
		w.violate(CopyLeft, "%s, decided from %s on, takes %s down, and no other copy is up",
			d.cause, w.formatTime(d.began), victim.name)
	}
}

func (w *world) checkOtherZones(d decision, victim *slot) {
	z := victim.zone
	partitioned := w.covered(z) && w.budget == byPartition
	var copies []*slot
	for s := range w.slots {
		sameGroup, sameBudget := s.zone.group == z.group || s.zone.formerGroup == z.group, w.covered(z) && w.covered(s.zone)
		// A zone that was at 0 is forgotten at once, and growth that no ledger had cannot be known.
		unlisted := s.zone.specs.ever(d.began, func(spec specState) bool {
			return spec.away && (spec.replicas == 0 || s.ordinal >= s.zone.listedSize[z.group])
		})
		if s.zone == z || !s.zone.numbered() || unlisted || (!sameGroup && !sameBudget) {
			continue
		}
		// Under a budget by data partition, evictions are limited by data partition, and so are restarts in different groups.
		byZone := func(c cause) bool {
			return !partitioned || c == downscale || c == decommission || (c == restart && sameGroup)
		}
		if byZone(d.cause) && w.known(d, s, byZone) {
			w.violate(OneZone, "%s, decided from %s on, takes %s down while %s",
				d.cause, w.formatTime(d.began), victim.name, w.describeDown(s))
		}
		if partitioned && s.ordinal == victim.ordinal && w.known(d, s, func(cause) bool { return true }) {
			copies = append(copies, s)
		}
	}
	w.checkDeployments(d, victim)
	if len(copies) >= w.allowance {
		w.violate(OneZone, "%s, decided from %s on, takes %s down while %s",
			d.cause, w.formatTime(d.began), victim.name, w.describeDown(copies...))
	}
}

// checkOwnZone checks the limits of the pod's own zone. They do not apply to downscales.
func (w *world) checkOwnZone(d decision, victim *slot) {
	within := func(limit int, rival func(cause) bool) {
		var down []*slot
		for _, s := range victim.zone.slots {
			if s != victim && w.known(d, s, rival) {
				down = append(down, s)
			}
		}
		if len(down) >= limit {
			w.violate(WithinBudget, "%s, decided from %s on, takes %s down with a limit of %d while %s",
				d.cause, w.formatTime(d.began), victim.name, limit, w.describeDown(down...))
		}
	}
	if ours := func(c cause) bool { return c == restart || c == decommission }; ours(d.cause) && !victim.zone.bad {
		within(cmp.Or(w.maxUnavailable, maxPods), ours)
	}
	if d.cause != downscale && w.covered(victim.zone) && w.budget == byZone {
		within(w.allowance, func(c cause) bool { return c != downscale })
	}
}

func (w *world) describeDown(slots ...*slot) string {
	var parts []string
	for _, s := range slots {
		if died := s.node.died; !died.IsZero() {
			parts = append(parts, s.name+" is on a node that has been dead since "+w.formatTime(died))
		} else if !s.down {
			parts = append(parts, s.name+" is removed, or Ready for less than minReadySeconds")
		} else {
			parts = append(parts, s.name+" is down from "+string(s.outage.cause)+" since "+w.formatTime(s.outage.since))
		}
	}
	return strings.Join(parts, " and ")
}
