package budget

import (
	"cmp"
	"fmt"
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// Outage is how much of a zone is down, with one example.
type Outage struct {
	Zone  string
	Count int
	Pod   string    // empty if no pod can be named
	State string    // of that pod, to follow "is"; without one, a whole clause
	Since time.Time // when it went down, if the pod shows that
	Until time.Time // when it stops counting, if time alone decides
	// Failing means that the pod will not come up by waiting.
	Failing bool
	// Cause is set if the real problem is the pod's node, its zone as a whole, or its removal from a quorum.
	Cause reason.Code
}

func (o Outage) String() string {
	if o.Pod == "" {
		return o.State
	}
	return fmt.Sprintf("pod %s is %s", o.Pod, o.State)
}

// Reason explains that a zone waits for the outage.
func (o Outage) Reason(code reason.Code, zone, wait string) *reason.Reason {
	if o.Failing && code != reason.BudgetExhausted && code != reason.PodsNotReady {
		code = reason.PodFailing
	}
	object := "pod/" + o.Pod
	if o.Pod == "" {
		object = workload.Object(o.Zone)
	}
	why := reason.New(cmp.Or(o.Cause, code), zone, object, "%s: %s", wait, o)
	why.Since, why.Until = o.Since, o.Until
	return why
}

// withAbsence adds to the outage that its zone is absent, if it is.
func (o Outage) withAbsence(z *group.Zone) Outage {
	if z.Absence != "" && o.Until.IsZero() {
		o.State += ", and " + z.DescribeAbsence()
		o.Cause = reason.ZoneAbsent
	}
	return o
}

// plus adds outages up, and keeps the example that matters most.
func (o Outage) plus(other Outage) Outage {
	count := o.Count + other.Count
	if o.Count == 0 || other.priority() > o.priority() {
		o = other
	}
	o.Count = count
	return o
}

func (o Outage) priority() int {
	switch {
	case o.Cause == reason.NodeSilent:
		return 3
	case o.Failing:
		return 2
	case o.Cause != "" && o.Pod != "":
		return 1
	}
	return 0
}

// unknown counts all of a zone as down, because Echelon cannot tell which pods it has or should have.
func unknown(z *group.Zone) Outage {
	cause := "its /scale has no selector"
	if z.CountErr != nil {
		cause = "its replicas cannot be read"
	}
	return Outage{Zone: z.Name, Count: max(1, z.Replicas), Cause: reason.PodsUnknown,
		State: "all of " + z.Name + " counts as down, because " + cause}
}

// Shortfall is the outage of an unnumbered zone that lacks pods. Those have no names yet.
func Shortfall(z *group.Zone, count int) Outage {
	return Outage{Zone: z.Name, Count: count, Cause: reason.AwaitingReplicas,
		State: fmt.Sprintf("%s lacks %d of its %s", z.Name, count, display.Count(z.Replicas, "replica"))}.withAbsence(z)
}

// clusterOutage counts pods as down because their cluster cannot be read or relied on. The pod may be "".
func clusterOutage(z *group.Zone, pod string, count int, cause *group.ClusterError) Outage {
	o := Outage{Zone: z.Name, Count: count, Pod: pod, State: cause.Error(), Since: cause.Since, Cause: cause.Code}
	if pod != "" {
		o.State = "unknown, as " + o.State
	}
	return o
}

func missing(z *group.Zone, first, count int) Outage {
	if z.Absence == ledger.Unseen {
		return clusterOutage(z, z.PodName(first), count, z.Cause)
	}
	if z.Unnumbered {
		return Shortfall(z, count)
	}
	return Outage{Zone: z.Name, Count: count, Pod: z.PodName(first), State: "missing"}.withAbsence(z)
}

// leftBehind returns the pods of an earlier StatefulSet that are not among those that stay, and that are about to go.
func leftBehind(z *group.Zone, staying workload.Ordinals) (outages []Outage) {
	for _, pod := range z.Unowned {
		if !staying.Wants(pod.Ordinal) && (pod.Owner != "" || z.Selector.Selects(pod.Labels)) {
			outages = append(outages, Outage{Zone: z.Name, Count: 1, Pod: pod.Name, State: "being removed"})
		}
	}
	return outages
}
