package rollout

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/group"
)

// quorumPatience is how long a replacement that is not Ready keeps other
// hopeless pods of its zone from being replaced. It may need them to turn Ready.
const quorumPatience = 2 * time.Minute

// hopeless reports whether a pod that is not Ready is unlikely to recover on its revision.
func hopeless(z *group.Zone, pod *group.Pod) bool {
	return pod.Phase == corev1.PodPending || pod.Failing() || pod.Revision != z.CurrentRevision
}

// roll picks the next wave in the zone whose turn it is.
func (p *planner) roll(z *group.Zone) {
	candidate := func(pod *group.Pod) bool {
		return z.Wants(pod.Ordinal) && z.Outdated(pod) && !p.census.Down(z, pod)
	}
	// A pod that was claimed before is either chosen again, ahead of the others, or counts as down.
	p.takeClaimed(z, func(pod *group.Pod) bool { return !candidate(pod) })
	p.replaceDown(z, func(*group.Pod) bool { return true })
	refusal := p.yield(z)
	for _, again := range []bool{true, false} {
		for _, pod := range z.Members() {
			if p.isClaimed(pod) != again || !candidate(pod) {
				continue
			}
			if refusal == nil || refusal.Code != group.GivingWay {
				refusal = p.restart(z, pod, refusal)
			}
			if again {
				p.census.Take(z, pod)
			}
		}
	}
	if len(p.Restart) > 0 {
		return
	}
	if refusal == nil {
		refusal = p.census.Zone(z).Reason(group.ZoneRecovering, z.Name, "the rollout waits for "+z.Name+" to recover")
	}
	p.explain(refusal)
}

// restart adds a pod that is up to the wave, if both limits allow. It returns the budget's first refusal.
func (p *planner) restart(z *group.Zone, pod *group.Pod, refusal *group.Reason) *group.Reason {
	if p.census.Zone(z).Count >= z.MaxUnavailable.Of(z.Replicas) {
		return refusal
	}
	switch verdict := p.census.Admit(z, pod); {
	case verdict.Refusal == nil:
		p.census.Take(z, pod)
		p.Restart, p.Verdicts = append(p.Restart, Restart{z, pod}), append(p.Verdicts, verdict)
	case refusal == nil:
		refusal, p.Verdicts = verdict.Refusal, append(p.Verdicts, verdict)
	}
	return refusal
}

func (p *planner) takeClaimed(z *group.Zone, match func(*group.Pod) bool) {
	for _, pod := range z.Pods {
		if p.isClaimed(pod) && match(pod) {
			p.census.Take(z, pod)
		}
	}
}

// replaceDown restarts outdated pods that are not Ready. They need no free
// slot, but only max-unavailable of them are being replaced at any time.
func (p *planner) replaceDown(z *group.Zone, eligible func(*group.Pod) bool) {
	var replacing, starting, settledIn int
	for _, pod := range z.Members() {
		switch patience := pod.Created.Add(quorumPatience); {
		case pod.Terminating:
			replacing++
		case z.Outdated(pod) || pod.Ready:
		case p.Now.Before(patience):
			starting++
			p.wakeAt(patience)
		default:
			settledIn++
		}
	}
	for i, pod := range z.Members() {
		if pod.Ready || pod.Terminating || !z.Outdated(pod) || !eligible(pod) {
			continue
		}
		// Missing pods above this one do not count: with OrderedReady they wait for it.
		busy := replacing + starting + (pod.Ordinal - z.Start - i)
		if !hopeless(z, pod) {
			busy += settledIn
		}
		if busy < z.MaxUnavailable.Of(z.Replicas) {
			p.Restart = append(p.Restart, Restart{z, pod})
			replacing++
		}
	}
}

// Record claims the wave in the ledgers, and withdraws what the plan no longer wants.
func (plan Plan) Record(in Input) {
	v, now := in.View, in.Now
	pods := make([]*group.Pod, len(plan.Restart))
	for i, restart := range plan.Restart {
		pods[i] = restart.Pod
	}
	v.EditLedgers(func(l *group.Ledger) {
		l.Drop(func(c group.Claim) bool {
			_, pod := v.Find(c.Pod)
			return c.Cause == group.Restart && !now.Before(c.Lapse()) && pod != nil && !pod.Terminating
		})
	})
	switch turn := v.Turn(now); {
	case len(pods) > 0:
		v.Claim(group.Restart, now, pods...)
		if turn.For == group.Eviction && slices.ContainsFunc(pods, (*group.Pod).Up) {
			v.Reserve(group.Turn{})
		}
	case plan.Reserve.For != "":
		v.Reserve(plan.Reserve)
	case turn.For == group.Restart && v.Zone(turn.Zone) != nil && !plan.Waiting:
		v.Reserve(group.Turn{})
	}
}
