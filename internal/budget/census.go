package budget

import (
	"slices"
	"strings"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// Census counts the pods of a group that is its own budget, over all of its workloads.
type Census struct {
	// Voters counts the pods that the workloads ask for, and those that left a quorum unprepared. Up counts those of
	// them that do not count as down.
	Voters, Up int
	// down holds the pods that are missing or count as down. A removed voter that is gone is not among them.
	down []downPod
	// removed is one of the removed voters, if there are any.
	removed Outage
}

type downPod struct {
	Outage
	// topologyZone is "" if it is unknown.
	topologyZone string
}

// Majority is the least number of voters that is more than half of them.
func (c *Census) Majority() int { return c.Voters/2 + 1 }

// CanKeepMajority reports whether the group is large enough to keep its majority while one voter is down.
func (c *Census) CanKeepMajority() bool { return c.Voters > 2 }

// Census counts the group's pods.
func (a *Availability) Census() *Census {
	if a.census != nil {
		return a.census
	}
	a.census = &Census{}
	for _, z := range a.snap.Numbered().Members() {
		a.countPods(z)
		a.countRemovedVoters(z)
		if joining := a.snap.Ledger.Joining; joining.Pending(z.Workload, a.now) {
			a.census.Voters++
			a.census.down = append(a.census.down, downPod{Outage: Outage{
				Zone: z.Name, Count: 1, Pod: z.PodName(z.End()), State: "about to be added", Until: joining.Until,
			}})
		}
	}
	return a.census
}

func (a *Availability) countPods(z *group.Zone) {
	c, staying := a.census, a.Staying(z)
	addDown := func(o Outage) {
		c.down = append(c.down, downPod{o, a.snap.TopologyZone(z, workload.OrdinalOf(o.Pod))})
	}
	c.Voters += z.Replicas
	for _, pod := range z.Pods {
		if o, down := a.Inspect(z, pod); down {
			addDown(o)
		} else if pod.Up() {
			c.Up++
		}
	}
	for _, o := range leftBehind(z, staying) {
		addDown(o)
	}
	if z.MissingOf(staying) == 0 {
		return
	}
	for ordinal := range staying.All {
		if z.Pod(ordinal) == nil && (a.cause != ledger.Downscale || !a.snap.IsPodForgotten(z, ordinal)) {
			addDown(missing(z, ordinal, 1))
		}
	}
}

func (a *Availability) countRemovedVoters(z *group.Zone) {
	const maxPodsNamed = 5
	var pods []string
	for _, ordinal := range a.snap.Ledger.Zones[z.Name].RemovedVoters {
		if z.Wants(ordinal) {
			continue
		}
		pods = append(pods, "pod/"+z.PodName(ordinal))
		a.census.Voters++
		a.census.removed = Outage{Zone: z.Name, Count: 1, Pod: z.PodName(ordinal), Cause: reason.VoterRemoved}
	}
	if len(pods) > 0 {
		slices.Reverse(pods) // The pod that the outage names comes first.
		a.census.removed.State = "removed, and may still be a voter (once the application no longer counts " +
			"the removed pods, run kubectl echelon forget " + strings.Join(pods[:min(len(pods), maxPodsNamed)], " ") + ")"
	}
}

// downWhere adds up the pods that are down and match.
func (c *Census) downWhere(match func(downPod) bool) (outage Outage) {
	for _, pod := range c.down {
		if match(pod) {
			outage = outage.plus(pod.Outage)
		}
	}
	return outage
}
