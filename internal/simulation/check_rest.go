package simulation

// The rules on the end of a history.
const (
	Converges Rule = "every group reaches its target"
	InService Rule = "no pod stays prepared by mistake"
	Silent    Rule = "the operator falls silent"
)

// checkConverged runs once the operator has been silent. The bad neighbour is
// let off, and the others have to arrive in spite of it.
func (w *world) checkConverged() {
	status := 0
	for _, z := range w.zones {
		if z.mirrors {
			status = max(status, z.set.replicas)
		}
		if z.bad {
			continue
		}
		for _, s := range z.slots {
			if s.wanted() && (s.app.prepared || !s.app.delayedSince.IsZero()) && (!z.managed() || s.ordinal < w.targetOf(z).replicas) {
				w.violate(InService, "%s stays, and is prepared for removal", s.name)
			}
		}
		if work := w.unfinished(z); work != "" {
			w.violate(Converges, "%s", work)
		}
		for _, s := range z.slots {
			if s.down {
				w.violate(Converges, "%s", w.describeDown(s))
			}
		}
		if z.set.status.current != z.set.template {
			w.violate(Converges, "the currentRevision of %s is %s, not %s", z.name, z.set.status.current, z.set.template)
		}
	}
	if w.drains > 0 {
		w.violate(Converges, "%d evictions are still refused", w.drains)
	}
	if written := w.leader.references.writtenBack(); written != status {
		w.violate(Converges, "the reference's status is %d, not %d", written, status)
	}
}

// unfinished says what the operator has yet to do about a zone, if anything.
func (w *world) unfinished(z *zone) string {
	if t := w.targetOf(z); z.managed() && (!t.known || t.replicas != z.set.replicas) {
		return z.name + " is not at its target"
	}
	for _, s := range z.slots[:z.set.replicas] {
		if s.pod != nil && s.pod.revision != z.set.status.update {
			return s.name + " is outdated"
		}
	}
	return ""
}

