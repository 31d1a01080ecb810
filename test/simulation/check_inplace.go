package simulation

import (
	"math"
)

// The rules on updates in place. A change that takes a pod down has to keep all the rules of a restart too.
const (
	TrueLabel    Rule = "a pod's revision label names what the pod runs"
	OnlyAsAsked  Rule = "a running pod gets only the changes that its zone allows"
	ResizeInTurn Rule = "a resize waits while another zone is down"
)

// betweenRevisions stands for the revision of a pod in the middle of an update in place. No template has it.
const betweenRevisions revision = math.MaxInt

// settledRevision returns the revision in a pod's label, unless the pod is being updated.
func (pod *pod) settledRevision() revision {
	if pod.record != "" {
		return betweenRevisions
	}
	return pod.revision
}

// image returns the revision that decides how the pod's application behaves.
func (pod *pod) image() revision {
	if pod.generation == 0 {
		return pod.revision
	}
	return pod.statuses[appContainer].image
}

// aboutToStop reports whether a container of the pod has been killed or is going to be, whatever the pod's status says.
// A lower memory limit may kill one. A resize that the kubelet has found infeasible kills none.
func (w *world) aboutToStop(p *pod) bool {
	if w.inPlace == "" || p == nil {
		return false
	}
	k := p.slot.kubelet
	for i, next := range p.spec.containers {
		now := p.statuses[i].container
		if k.verdict == infeasible && k.judged == p.spec.resources() {
			next.resources = now.resources
		}
		if w.restartsFor(i, now, next) || next.memory < now.memory {
			return true
		}
	}
	return k.killing
}

// checkPatch runs just before the operator's patch of a pod is stored.
func (w *world) checkPatch(s *slot, next *pod, d decision) {
	old := s.pod
	if t := w.templates[next.revision]; next.record == "" || next.revision != old.revision {
		if next.spec != t || next.inForce() != t || s.kubelet.killing {
			w.violate(TrueLabel, "%s is left with the label %s (%s); its spec has %s, and it runs %s",
				s.name, next.revision, t, next.spec, next.inForce())
		}
	}
	if next.spec == old.spec {
		return
	}
	for i, c := range next.spec.containers {
		if c.image != old.spec.containers[i].image && !w.inPlace.Images() {
			w.violate(OnlyAsAsked, "%s gets a new image in place", s.name)
		}
	}
	if w.aboutToStop(next) {
		w.checkRestart(s, d)
	} else {
		w.checkResizeInTurn(s, d)
	}
}

// checkResizeInTurn runs for a change during which the pod goes on serving. It needs neither room in the budget nor the
// pod's consent.
func (w *world) checkResizeInTurn(victim *slot, d decision) {
	w.checkDue(victim, d)
	if victim.down || victim.outage.ended.After(d.began) {
		return
	}
	w.checkTurn(victim, d)
	for s := range w.slots {
		other := s.zone != victim.zone && s.zone.group == victim.zone.group && !s.zone.wasAway(d.began)
		if other && !w.ownBudget() && w.known(d, s, func(cause) bool { return false }) {
			w.violate(ResizeInTurn, "%s is resized, decided from %s on, while %s",
				victim.name, w.formatTime(d.began), w.describeDown(s))
		}
	}
}

// unlikeItsLabel says how a pod at rest differs from the template that its label names, if it does.
func (w *world) unlikeItsLabel(s *slot) *Violation {
	if w.inPlace == "" || s.pod == nil {
		return nil
	}
	if t := w.templates[s.pod.revision]; s.pod.record != "" || s.pod.spec != t || s.pod.inForce() != t {
		return broken(Converges, "%s has the label %s (%s), runs %s, and has the record '%s'",
			s.name, s.pod.revision, t, s.pod.inForce(), s.pod.record)
	}
	return nil
}
