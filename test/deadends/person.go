package deadends

import (
	"maps"
	"slices"
	"strings"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/workload"
)

// The person on call reads the status, and does only what a reason says about the object that it names. The person
// never heals a pod, and never takes a step that is already taken.

// shownReasons returns the reasons in the order of kubectl echelon status, followed by the webhooks' denials.
func (w *world) shownReasons() []status.Reason {
	input := status.Input{Snapshot: w.snapshot(), Readings: w.operator.readings}
	reasons, _ := input.Complete(slices.Concat(status.Problems(input.Snapshot, w.now), w.operator.reasons), nil, w.now,
		w.now)
	shown := input.Build(reasons, w.now).Reasons
	for _, why := range w.refusals {
		shown = append(shown, status.Reason{
			Code: why.Code, Zone: why.Zone, Object: why.Object, Message: why.Advice(), Next: why.Code.Next(),
		})
	}
	return shown
}

// followAdvice takes the first step that one of the reasons advises, and reports whether there was one.
func (w *world) followAdvice(shown []status.Reason) bool {
	for _, why := range shown {
		w.log("reason", string(why.Code)+": "+why.Message)
	}
	return slices.ContainsFunc(shown, func(why status.Reason) bool {
		advice, name := why.Message+" "+why.Next, strings.TrimPrefix(why.Object, "pod/")
		says := func(text string) bool { return strings.Contains(advice, text) }
		p := w.podNamed(name)
		return (says("kubectl echelon forget pod/"+name) && w.forget(name)) ||
			(says("delete its Node") && p != nil && says(p.node()) && w.deleteNode(p)) ||
			(says("pod template") && p != nil && w.fixTemplate(p)) ||
			(says("restart the pod") && p != nil && w.restart(p)) ||
			(says("kubectl echelon promote") && w.promote(w.set(why.Zone), why.Code))
	})
}

func (w *world) forget(name string) bool {
	set := w.set(workload.NameOf(name))
	given := &set.ordinals[workload.OrdinalOf(name)]
	if given.givenUp || (given.pod != nil && given.pod.ready()) {
		return false
	}
	given.givenUp = true
	set.Forget = settings.Forget{By: "person", At: w.now, Pods: []string{name}}
	w.setChanged(set, "PERSON forgets "+name)
	return true
}

// deleteNode deletes a lost Node, after which Kubernetes removes its pod.
func (w *world) deleteNode(p *pod) bool {
	if p.state != lost {
		return false
	}
	w.log(p.name(), "PERSON deletes its Node")
	w.deadNodes = maps.Clone(w.deadNodes)
	delete(w.deadNodes, p.node())
	w.removePod(p)
	return true
}

// fixTemplate gives the zone of a broken pod a good template. An outdated pod has a new template already, and no
// template explains a pod that drains, terminates or is on a lost node. The log of a pod that waits for a majority
// leads to the members that it waits for.
func (w *world) fixTemplate(p *pod) bool {
	if p.state == electing {
		return slices.ContainsFunc(w.podsWhere(func(other *pod) bool { return other.state != electing }), w.fixTemplate)
	}
	if p.state == ready || p.state == lost || p.terminating() || p.revision != p.set.UpdateRevision {
		return false
	}
	p.set.UpdateRevision += "-fixed"
	p.set.Generation++
	w.setChanged(p.set, "PERSON fixes the template")
	return true
}

func (w *world) restart(p *pod) bool {
	if p.terminating() {
		return false
	}
	w.deletePod(p, "PERSON restarts it")
	return true
}

// promote passes a gate. A person who passes caughtUp has found that the check is wrong about the zone's pods.
func (w *world) promote(set *statefulSet, gate reason.Code) bool {
	for _, p := range w.podsWhere(func(p *pod) bool { return p.set == set && gate == reason.AfterRestart }) {
		p.behind = false
	}
	set.Promote = settings.Promote{By: "person", At: w.now}
	w.setChanged(set, "PERSON promotes")
	return true
}
