package controller

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
)

// This file decides when a group's list of zones is stored, if nothing else in its ledger has changed.

// At a first start, all groups have a list of zones to store, and each write needs live lists. So only some groups
// write at once. The others go on with their work, and are queued as places come free, one namespace after the other,
// so that they can share those lists.
const maxMemberWrites = reconcilesAtOnce / 2

// memberWrites keeps track of the groups that store only their list of zones.
type memberWrites struct {
	mu      sync.Mutex
	running int
	// waiting is sorted by namespace and name.
	waiting []group.Key
}

// begin returns zero if the group may write now, and otherwise when it should try again at the latest. It has to, since
// a group that is queued before it may no longer need its place, and then does not pass it on.
func (w *memberWrites) begin(key group.Key) (retry time.Duration) {
	const soonest, perGroup = 15 * time.Second, 10 * time.Millisecond
	w.mu.Lock()
	defer w.mu.Unlock()
	at, waits := slices.BinarySearchFunc(w.waiting, key, func(a, b group.Key) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	if w.running == maxMemberWrites {
		if !waits {
			w.waiting = slices.Insert(w.waiting, at, key)
		}
		return soonest + time.Duration(len(w.waiting))*perGroup
	}
	if waits {
		w.waiting = slices.Delete(w.waiting, at, at+1)
	}
	w.running++
	return 0
}

// end queues the first of the groups that wait.
func (w *memberWrites) end(queue func(group.Key)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running--
	if len(w.waiting) > 0 {
		queue(w.waiting[0])
		w.waiting = w.waiting[1:]
	}
}

// upscaleRecordDelay is how long the ledger may list a zone with fewer replicas than it has.
// An immediate write would compete with a burst of upscales.
const upscaleRecordDelay = 3 * time.Second

// memberWrite is how the ledger's list of zones is written in one reconcile.
type memberWrite uint8

const (
	noWrite memberWrite = iota
	// upscaleWrite is made by recordUpscale.
	upscaleWrite
	// liveWrite is a transaction. It holds a place in memberWrites, which the caller has to end.
	liveWrite
)

// nextMemberWrite returns the write that is due now, and schedules a reconcile for one that has to wait.
func (rec *reconciliation) nextMemberWrite(expected *group.Snapshot) memberWrite {
	mem, stored := rec.mem, rec.snap.Ledger.Members
	if !mem.term.elected || slices.EqualFunc(expected.Ledger.Members, stored, ledger.Member.Equal) {
		mem.membersStaleSince = time.Time{}
		return noWrite
	}
	if mem.membersStaleSince.IsZero() {
		mem.membersStaleSince = time.Now()
	}
	due, scaledUp := mem.membersStaleSince.Add(upscaleRecordDelay), onlyScaledUp(expected.Ledger.Members, stored)
	switch {
	case scaledUp && time.Now().Before(due):
		rec.wakeAt(due)
		return noWrite
	case scaledUp && len(rec.snap.Zones) > 0:
		return upscaleWrite
	}
	if retry := rec.memberWrites.begin(rec.snap.Key); retry > 0 {
		rec.wakeAt(time.Now().Add(retry))
		return noWrite
	}
	return liveWrite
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
