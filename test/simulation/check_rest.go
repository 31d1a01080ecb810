package simulation

import (
	"cmp"
	"strconv"
)

// The rules on the end of a history.
const (
	Converges Rule = "every group reaches its target"
	InService Rule = "no pod stays prepared by mistake"
	Silent    Rule = "the operator falls silent"
)

// notAtRest says what keeps the cluster from being at rest, if anything.
// The bad neighbour is exempt, and the other groups have to reach their targets in spite of it.
func (w *world) notAtRest() *Violation {
	for _, z := range w.zones[:w.zoneCount] {
		if z.retired {
			continue
		}
		if v := cmp.Or(w.stillPrepared(z), w.offTarget(z), w.uncleaned(z), w.unfinishedRecreation(z)); v != nil {
			return v
		}
	}
	if w.pendingActions > 0 {
		return broken(Converges, "a person is not done")
	}
	if w.drains > 0 {
		return broken(Converges, "%d evictions are still refused", w.drains)
	}
	return cmp.Or(w.wrongStatus(), w.groupNotAtRest())
}

func (w *world) stillPrepared(z *zone) *Violation {
	for _, s := range z.members() {
		// Once the URL is removed, nothing says where to cancel a call that the elected replica knows nothing of.
		delayed := !s.app.delayedSince.IsZero() && (w.delay > 0 || !s.app.delayedByFormerLeader)
		told := s.app.prepared || delayed || s.app.handOff.begun()
		if told && (!z.managed() || w.targetOf(z).has(s.ordinal)) {
			return broken(InService, "%s stays, and is prepared for removal", s.name)
		}
	}
	return nil
}

func (w *world) offTarget(z *zone) *Violation {
	if work := w.unfinished(z); work != "" {
		return broken(Converges, "%s", work)
	}
	updated := true
	for _, s := range z.slots {
		updated = updated && (s.pod == nil || s.pod.revision == z.set.template)
		if s.down {
			return broken(Converges, "%s", w.describeDown(s))
		}
		if v := w.unlikeItsLabel(s); v != nil {
			return v
		}
	}
	if updated && z.set.status.current != z.set.template {
		return broken(Converges, "the currentRevision of %s is %s, not %s", z.name, z.set.status.current, z.set.template)
	}
	return nil
}

// wrongStatus requires the reference's status to be a count that would give the zones their replicas.
// If the count that was asked for does so, the status has to be exactly that.
func (w *world) wrongStatus() *Violation {
	least, most := 0, 0
	for _, z := range w.zones {
		if !z.mirrors || z.retired {
			continue
		}
		high := z.set.replicas * w.perPod()
		low := max(0, high-w.perPod()+1)
		if part := w.partOf(z); low <= part && part <= high {
			low, high = part, part
		}
		if w.shares {
			least, most = least+low, most+high
		} else {
			least, most = max(least, low), max(most, high)
		}
	}
	if written := w.statusWriter().elected.references.writtenBack(); written < least || written > most {
		return broken(Converges, "the reference's status is %d, not from %d to %d", written, least, most)
	}
	return nil
}

// unfinished says what the operator has yet to do about a zone, if anything.
func (w *world) unfinished(z *zone) string {
	if t := w.targetOf(z); z.managed() && (!t.known || t.replicas != z.set.replicas) {
		return z.name + " is not at its target"
	}
	if s := z.ungrown(); s != nil {
		return "the claim of " + s.name + " has yet to grow"
	}
	if z.set.desiredReserved != "" {
		return z.name + " has yet to reserve " + z.set.desiredReserved
	}
	if z.set.desired == strconv.Itoa(z.wish) && z.wish != z.set.replicas && !z.writing {
		return z.name + " is not at the count in its annotation"
	}
	for _, s := range z.members() {
		if s.position() >= w.partition && s.pod != nil && s.pod.settledRevision() != z.set.status.update {
			return s.name + " is outdated"
		}
	}
	return ""
}
