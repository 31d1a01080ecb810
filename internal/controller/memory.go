package controller

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// groupMemory is what this process knows about a group beyond the cluster and the ledger. Safety never depends on it.
type groupMemory struct {
	term *term
	// discarded is set by a panic, which may have left the memory half changed.
	discarded atomic.Bool

	// Only reconciles use these fields, so they need no lock.
	resyncedAt          time.Time
	ledgersReadAt       time.Time // when the ledgers were last read; zero if they have to be read again
	failures            int
	observations        map[string]mirror.Observation
	gaps                int
	membersStaleSince   time.Time // since when the ledger has listed a zone with fewer replicas than it has
	inPauseBetweenZones bool      // whether the last reconcile waited for a pause between zones
	hookedPodsDigest    uint64    // a digest of the pods that have an after-restart hook
	rollout             rolloutMemory
	decommission        decommissionMemory
	notes               []reason.Reason
	notesWrittenAt      time.Time
	notesWrite          job

	operation operation

	// Reconciles share the fields below with the background work that they start.
	mu             sync.Mutex
	zones          map[string]*zoneMemory
	readyTimeWrite job
	// These hold the hook calls of the scaling planner and of the rollout planner.
	scaleCalls, rolloutCalls podcall.Calls
}

// operation collects the changes that Echelon has made since the group was last in the state Settled.
type operation struct {
	mu    sync.Mutex
	began time.Time
	zones map[reason.Code]map[string]bool
}

type zoneMemory struct {
	uid    types.UID
	target int
	// lastReplicas is the zone's replica count at the last reconcile.
	// contested describes the last time that someone else changed the count.
	lastReplicas int
	contested    *reason.Reason

	calls          map[int]podcall.Call
	epoch, recheck time.Time
	listedAt       time.Time // the ListedAt of the zone's record at the last reconcile

	write         job
	downscaleTo   int
	stopDownscale context.CancelFunc

	undo    job
	publish job
	marker  job
	// completed is the last revision that was announced as complete.
	completed string
}

type rolloutMemory struct {
	waitingSince time.Time
	lastZone     string
	reserved     bool
	restart      job
}

func newGroupMemory(t *term) *groupMemory {
	return &groupMemory{term: t, zones: map[string]*zoneMemory{}, scaleCalls: podcall.Calls{},
		rolloutCalls: podcall.Calls{}}
}

// zone returns the memory of a zone, which starts empty for a new StatefulSet. The caller must hold the mutex.
func (mem *groupMemory) zone(z *group.Zone) *zoneMemory {
	if zm := mem.zones[z.Name]; zm == nil || zm.uid != z.UID {
		mem.zones[z.Name] = &zoneMemory{uid: z.UID, target: -1, lastReplicas: z.Replicas, calls: map[int]podcall.Call{}}
	}
	return mem.zones[z.Name]
}

// lockedZone is like zone, for a caller that does not hold the mutex.
func (mem *groupMemory) lockedZone(z *group.Zone) *zoneMemory {
	mem.mu.Lock()
	defer mem.mu.Unlock()
	return mem.zone(z)
}

// job is work that is retried with a backoff when it fails.
type job struct {
	running  bool
	failures int
	retryAt  time.Time
	// reason explains the last failure. It is nil if the first attempt met a concurrent change, since the plan is then
	// made again at once.
	reason *reason.Reason
}

func (j *job) due(now time.Time) bool { return !j.running && !now.Before(j.retryAt) }

// end records the outcome of an attempt. The action names what failed, unless the error is a Reason itself.
// The limit caps the backoff.
func (j *job) end(err error, zone, action string, limit time.Duration) {
	if err == nil {
		*j = job{}
		return
	}
	j.running = false
	j.failures++
	j.retryAt = time.Now().Add(timing.Backoff(j.failures, limit))
	why, explained := errors.AsType[*reason.Reason](err)
	switch {
	case errors.Is(err, workload.ErrChanged), errors.Is(err, context.Canceled),
		explained && why.Code == reason.ObjectChanged:
		j.reason = reason.New(reason.ObjectChanged, zone, action,
			"%s conflicted with another change, and will be tried again", action)
		if j.failures == 1 {
			j.reason, j.retryAt = nil, time.Time{}
		}
	case explained:
		j.reason = why
	default:
		j.reason = reason.New(reason.RequestFailed, zone, action,
			"%s failed and will be tried again: %v", action, err)
	}
}
