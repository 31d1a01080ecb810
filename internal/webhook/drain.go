package webhook

import (
	"maps"
	"sync"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
)

// drainDetector distinguishes a drain, which keeps retrying the same pod, from a single denied eviction, which must
// cost no request to the API server.
type drainDetector struct {
	mu      sync.Mutex
	waiting map[podID]drain
	noted   map[group.Key]time.Time
	swept   time.Time
}

type podID struct{ namespace, name string }

type drain struct{ since, last time.Time }

// minDrainDuration is how long a pod must have been refused to count as being drained. It is just under the 5 s after
// which kubectl drain retries.
const minDrainDuration = 4 * time.Second

// refused records a denied eviction. It returns since when the pod has been refused, and whether that is due to be
// noted in the group's ledger.
func (d *drainDetector) refused(key group.Key, pod string, now time.Time) (since time.Time, due bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	expired := func(last time.Time) bool { return now.Sub(last) > ledger.ClaimLifetime }
	if d.waiting == nil {
		d.waiting, d.noted = map[podID]drain{}, map[group.Key]time.Time{}
	}
	if expired(d.swept) {
		d.swept = now
		maps.DeleteFunc(d.waiting, func(_ podID, w drain) bool { return expired(w.last) })
		maps.DeleteFunc(d.noted, func(_ group.Key, at time.Time) bool { return expired(at) })
	}
	id := podID{key.Namespace, pod}
	since = d.waiting[id].since
	if expired(d.waiting[id].last) {
		since = now
	}
	d.waiting[id] = drain{since, now}
	due = now.Sub(since) >= minDrainDuration && now.Sub(d.noted[key]) >= time.Second
	if due {
		d.noted[key] = now
	}
	return since, due
}
