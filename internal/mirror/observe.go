package mirror

import (
	"reflect"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/workload"
)

// Observation is a zone as it was last observed.
type Observation struct {
	Zone *group.Zone
	// Since is when this generation was first seen.
	Since time.Time
	// Stale means that the zone may have changed since this observation in ways that nobody saw.
	Stale bool
}

// Observed is the result of Observe.
type Observed struct {
	// Zones is what the next call of Observe compares with, once Record has been stored.
	Zones   map[string]Observation
	records map[string]ledger.Record
}

// Record stores what was observed. It has to get the snapshot that Observe got.
func (o Observed) Record(snap *group.Snapshot, _ time.Time) error {
	snap.Ledger.Zones = o.records
	return nil
}

// Observe finds how the zones have changed since they were last observed: which ordinals an upscale added, and which
// downscales happened without a claim, as they do without webhooks.
func Observe(snap *group.Snapshot, before map[string]Observation, now time.Time) Observed {
	snap = new(*snap)
	anyZoneHasPause := slices.ContainsFunc(snap.Zones, func(z *group.Zone) bool { return z.ZonePause > 0 })
	tracked := trackedZones(snap, anyZoneHasPause)
	after := make(map[string]Observation, len(snap.Zones))
	for _, z := range snap.Zones {
		last := before[z.Name]
		if last.Zone == nil || last.Zone.UID != z.UID {
			last = Observation{Zone: z, Since: now, Stale: true}
		}
		if last.Zone.CountErr != nil {
			last.Zone, last.Stale = z, true
		}
		after[z.Name] = last
		if z.Generation < last.Zone.Generation || z.CountErr != nil {
			continue
		}
		member, _ := snap.Ledger.Member(z.Name)
		snap.Ledger.Edit(z.Name, func(rec *ledger.Record) {
			if anyZoneHasPause && !rec.LastDownscale.After(last.Since) {
				if leaving, withinLimit := budget.StartedOutside(snap, last.Zone, z.Ordinals); len(leaving) > 0 || !withinLimit {
					rec.Downscaled(z.Workload, now)
				}
			}
			rec.Cleanup = observeSize(rec.Cleanup, z)
			if tracked[z.Name] {
				rec.Growth = withoutFollowed(observeGrowth(rec.Growth, z, last, member.FormerEnd), z, snap)
			} else {
				rec.Growth = workload.Growth{}
			}
			rec.LeftPrepared = observeLeftPrepared(*rec, z, last.Stale)
		})
		if z.Generation > last.Zone.Generation {
			last.Since = now
		}
		after[z.Name] = Observation{Zone: z, Since: last.Since}
	}
	return Observed{after, snap.Ledger.Zones}
}

// trackedZones returns the names of the zones whose downscales may have to wait for something, and of their
// follower zones.
func trackedZones(snap *group.Snapshot, anyZoneHasPause bool) map[string]bool {
	tracked := map[string]bool{}
	for _, z := range snap.Zones {
		if anyZoneHasPause || z.Prepare || z.Delay > 0 || z.DecommissionURL != "" || z.DownStep.Value > 0 {
			for _, member := range append(snap.Followers(z), z) {
				tracked[member.Name] = !member.Unnumbered
			}
		}
	}
	return tracked
}

// withoutFollowed removes from a leader zone's growth the ordinals that have run in one of its follower zones. That
// they have run must not be forgotten when the follower zone shrinks.
func withoutFollowed(growth workload.Growth, z *group.Zone, snap *group.Snapshot) workload.Growth {
	if growth.IsZero() {
		return growth
	}
	for _, follower := range snap.Followers(z) {
		if follower.Unnumbered {
			continue
		}
		for _, pod := range follower.Pods {
			ordinal := z.Counterpart(follower.Ordinals, pod.Ordinal)
			// If the leader zone's own pod has been Ready, its status already shows that.
			if own := z.Pod(ordinal); pod.Ran && (own == nil || own.NeverReady()) {
				growth = growth.Without(ordinal)
			}
		}
	}
	return growth
}

// observeGrowth updates the record of the ordinals that upscales have added and whose pods have never been Ready.
func observeGrowth(old workload.Growth, z *group.Zone, last Observation, formerEnd int) workload.Growth {
	next := old.Observe(z.Workload, z.Pods, z.AddedSince(last.Zone.Ordinals, formerEnd), !last.Stale)
	// The status of a pod shows that it has been Ready, so removing it from the record is not worth a write.
	same := !next.IsZero() && next.Workload == old.Workload && next.Version == old.Version &&
		reflect.DeepEqual(next.NotYetCreated, old.NotYetCreated) && reflect.DeepEqual(next.Replaced, old.Replaced)
	for ordinal, uid := range next.Pods {
		same = same && old.Pods[ordinal] == uid
	}
	if same {
		return old
	}
	return next
}

// observeLeftPrepared drops the ordinals that may have been Ready again since they left.
func observeLeftPrepared(rec ledger.Record, z *group.Zone, stale bool) ledger.LeftPrepared {
	left := rec.LeftPrepared
	if left.Workload != z.UID || (stale && left.Generation != z.Generation) {
		return ledger.LeftPrepared{}
	}
	started, withinLimit := rec.Growth.MayHaveRun(z.Workload, z.Pods, left.Ordinals)
	for _, ordinal := range started {
		if _, never := rec.Growth.NeverReady(z.Workload, z.Pods, ordinal); !never {
			left.Ordinals = left.Ordinals.Above(ordinal)
		}
	}
	if !withinLimit || left.Ordinals.Len() <= 0 {
		return ledger.LeftPrepared{}
	}
	left.Generation = max(left.Generation, z.Generation)
	return left
}
