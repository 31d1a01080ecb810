package simulation

import (
	"cmp"
	"slices"
)

// syncDeployment does the work of the controllers of a Deployment and its ReplicaSets. A slot of such a zone is only
// room for a pod, and none is a member.
func (w *world) syncDeployment(z *zone) {
	live := func(s *slot) bool { return s.owned() && !s.pod.terminating }
	outdated := func(s *slot) bool { return live(s) && s.pod.revision != z.set.template }
	count := func(match func(*slot) bool) int { return len(z.slotsWhere(match)) }
	room := func() int { return z.set.replicas + min(count(outdated), 1) - count(live) }
	needed := z.set.replicas
	if w.rollsShort {
		needed--
	}
	byWorth := z.slotsWhere(live)
	slices.SortStableFunc(byWorth, func(a, b *slot) int { return cmp.Compare(worth(a.pod), worth(b.pod)) })
	for _, s := range byWorth {
		spare := count(func(s *slot) bool { return live(s) && s.pod.ready }) > needed
		if room() < 0 || (outdated(s) && (spare || !s.pod.ready)) {
			w.terminate(s)
		}
	}
	for _, s := range z.slots {
		if s.pod == nil && room() > 0 && count(live)-count(outdated) < z.set.replicas {
			w.createPod(s)
		}
	}
}

// worth is lowest for the pod that a ReplicaSet removes first.
func worth(p *pod) int {
	switch {
	case p.ready:
		return 2
	case p.phase != pending:
		return 1
	}
	return 0
}
