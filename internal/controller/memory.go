package controller

import (
	"context"
	"maps"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
)

// groupMemory is what this process knows about a group beyond the cluster and the ledger. Safety never depends on it.
type groupMemory struct {
	term *term
	// discarded is set by a panic, which may have left the memory half changed.
	discarded atomic.Bool

	// Only reconciles use these fields, so they need no lock.
	ledger              ledgerstore.ID
	resyncedAt          time.Time
	restsUntil          time.Time // no reconcile starts before this
	ledgersReadAt       time.Time // when the ledgers were last read; zero if they have to be read again
	observations        map[string]mirror.Observation
	relists             int
	membersStaleSince   time.Time // since when the ledger has listed a zone with fewer replicas than it has
	inPauseBetweenZones bool      // whether the last reconcile waited for a pause between zones
	hookedPodsDigest    uint64    // a digest of the pods that have an after-restart hook
	rollout             rolloutMemory
	scaling             mirror.Memory
	volumes             volumeMemory
	notes               []reason.Reason
	notesWrittenAt      time.Time
	notesWrite          job
	statusWrite         job

	operation operation

	// Reconciles share the fields below with the background work that they start.
	mu             sync.Mutex
	zones          map[string]*zoneMemory
	readyTimeWrite job
	// answers holds the work on other clusters' questions, by their subject.
	answers map[string]*job
	// These hold the last calls of the scaling planner and of the rollout planner.
	scaleCalls, rolloutCalls podcall.Calls
}

type zoneMemory struct {
	uid types.UID

	// write is the last write of the replicas or of a decommission. The next two fields are about a running downscale.
	write         job
	downscaleTo   int
	stopDownscale context.CancelFunc

	cancel  job
	publish job
	marker  job
	wish    job
	// completed is the last revision that was announced as complete.
	completed string
}

type rolloutMemory struct {
	waitingSince time.Time
	lastZone     string
	reserved     bool
	restart      job
	// permissionsDue is when to look again for the permissions that an update in place lacks.
	permissionsDue time.Time
}

func newGroupMemory(t *term) *groupMemory {
	return &groupMemory{term: t, zones: map[string]*zoneMemory{}, scaleCalls: podcall.Calls{},
		rolloutCalls: podcall.Calls{}, answers: map[string]*job{}}
}

// zone returns the memory of a zone, which starts empty for a new StatefulSet. The caller must hold the mutex.
func (mem *groupMemory) zone(z *group.Zone) *zoneMemory {
	if zm := mem.zones[z.Name]; zm == nil || zm.uid != z.UID {
		mem.zones[z.Name] = &zoneMemory{uid: z.UID}
	}
	return mem.zones[z.Name]
}

// dropEmptyZones drops the memory of the zones that have nothing to remember, as is usual for a group at rest.
func (mem *groupMemory) dropEmptyZones() {
	mem.mu.Lock()
	defer mem.mu.Unlock()
	maps.DeleteFunc(mem.zones, func(_ string, zm *zoneMemory) bool {
		return reflect.DeepEqual(zm, &zoneMemory{uid: zm.uid})
	})
	if len(mem.zones) == 0 {
		mem.zones = map[string]*zoneMemory{} // A map does not shrink.
	}
}

// lockedZone is like zone, for a caller that does not hold the mutex.
func (mem *groupMemory) lockedZone(z *group.Zone) *zoneMemory {
	mem.mu.Lock()
	defer mem.mu.Unlock()
	return mem.zone(z)
}
