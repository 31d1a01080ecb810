package controller

import (
	"context"
	"slices"
	"sync"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
)

// This file decides when a group's list of zones is stored, if nothing else in its ledger has changed.

// At a first start, all groups have a list of zones to store. Each write needs a list of StatefulSets, for which the
// API server may read the whole namespace from etcd. So only a few groups write at once. The others go on with their
// work, and are queued as places come free. A group that is queued may no longer need its place, so they also try
// again after a while.
const (
	maxMemberWrites  = 8
	memberWriteRetry = 15 * time.Second
)

// memberWrites keeps track of the groups that store only their list of zones.
type memberWrites struct {
	mu      sync.Mutex
	running int
	waiting map[group.Key]bool
}

// begin reports whether the group may write now.
func (w *memberWrites) begin(key group.Key) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running == maxMemberWrites {
		w.waiting[key] = true
		return false
	}
	delete(w.waiting, key)
	w.running++
	return true
}

// end queues one of the groups that wait.
func (w *memberWrites) end(queue func(group.Key)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running--
	for key := range w.waiting {
		delete(w.waiting, key)
		queue(key)
		break
	}
}

// upscaleRecordDelay is how long the ledger may list a zone with fewer replicas than it has.
// An immediate write would compete with a burst of upscales.
const upscaleRecordDelay = 3 * time.Second

// membersNeedWrite reports whether the ledger's list of zones has to be written now.
func (rec *reconciliation) membersNeedWrite(expected *group.Snapshot) bool {
	mem, stored := rec.mem, rec.snap.Ledger.Members
	if !mem.term.elected || slices.EqualFunc(expected.Ledger.Members, stored, ledger.Member.Equal) {
		mem.membersStaleSince = time.Time{}
		return false
	}
	if mem.membersStaleSince.IsZero() {
		mem.membersStaleSince = time.Now()
	}
	due := mem.membersStaleSince.Add(upscaleRecordDelay)
	if onlyScaledUp(expected.Ledger.Members, stored) && time.Now().Before(due) {
		rec.wakeAt(due)
		return false
	}
	return true
}

func onlyScaledUp(members, stored []ledger.Member) bool {
	return slices.EqualFunc(members, stored, func(next, old ledger.Member) bool {
		old.Replicas = max(old.Replicas, next.Replicas)
		return next.Absence == "" && next.Equal(old)
	})
}

// recordUpscale stores higher counts on the word of the cache. If that is out of date, a zone that turns absent only
// has more pods that count as down.
func (rec *reconciliation) recordUpscale(ctx context.Context, known []ledger.Member) {
	_, err := rec.Guard.Amend(ctx, rec.snap.Key, func(snap *group.Snapshot, _ time.Time) error {
		ledgersync.ReplaceMembers(snap, known, rec.snap.Ledger.Members)
		return nil
	})
	if err != nil {
		rec.fail(rec.snap.Zones[0].Name, "listing the zones in the ledger", err)
	}
}
