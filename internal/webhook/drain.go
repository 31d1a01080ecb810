package webhook

import (
	"cmp"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// drainDetector distinguishes a drain, which keeps retrying the same pod, from a single denied eviction, which must
// cost no request to the API server.
type drainDetector struct {
	mu      sync.Mutex
	waiting map[types.UID]drain
	noted   map[group.Key]time.Time
	swept   time.Time
}

type drain struct {
	since, last time.Time
	// byChecksSince is the first of the latest attempts, which only the checks have refused. It is zero if there is none.
	byChecksSince time.Time
}

// minDrainDuration is how long a pod must have been refused to count as being drained. It is just under the 5 s after
// which kubectl drain retries.
const minDrainDuration = 4 * time.Second

// maxRetryInterval is the longest time between two attempts of one drain. Node autoscalers wait for minutes.
const maxRetryInterval = 6 * time.Minute

// refused records a denied eviction. It returns the drain that it is part of, and whether that is due to be
// noted in the group's ledger.
func (d *drainDetector) refused(
	key group.Key, pod *workload.Pod, refusal *reason.Reason, now time.Time,
) (_ budget.NodeDrain, due bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	expired := func(last time.Time) bool { return now.Sub(last) > maxRetryInterval }
	if d.waiting == nil {
		d.waiting, d.noted = map[types.UID]drain{}, map[group.Key]time.Time{}
	}
	if expired(d.swept) {
		d.swept = now
		maps.DeleteFunc(d.waiting, func(_ types.UID, w drain) bool { return expired(w.last) })
		maps.DeleteFunc(d.noted, func(_ group.Key, at time.Time) bool { return expired(at) })
	}
	before := d.waiting[pod.UID] // A later pod of the same name is not part of this drain.
	if expired(before.last) {
		before = drain{since: now, last: now}
	}
	next := drain{since: before.since, last: now}
	found := budget.NodeDrain{Pod: pod.Name, Since: before.since, Interval: now.Sub(before.last)}
	if budget.IsByChecks(refusal) {
		next.byChecksSince = cmp.Or(before.byChecksSince, now)
		found.HeldByChecks = now.Sub(next.byChecksSince)
	}
	d.waiting[pod.UID] = next
	due = now.Sub(before.since) >= minDrainDuration && now.Sub(d.noted[key]) >= time.Second
	if due {
		d.noted[key] = now
	}
	return found, due
}
