package controller

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/workload"
)

// compareRevisions keeps the ledger's record of how each zone's outdated pods get the new revision. It does so for a
// paused zone too, so that a person can see the way beforehand.
func (rec *reconciliation) compareRevisions(ctx context.Context) {
	state := &rec.mem.rollout
	recheck := !time.Now().Before(state.permissionsDue)
	for _, z := range rec.snap.Zones {
		stored := rec.snap.Ledger.Zones[z.Name].InPlace
		next, err := rec.waysOf(ctx, z, stored, recheck)
		if err != nil {
			rec.fail(z.Name, "comparing the revisions for an update in place", err)
		}
		if slices.ContainsFunc(slices.Collect(maps.Values(next.Ways)), func(w ledger.Way) bool { return w.Forbidden }) {
			if recheck {
				state.permissionsDue = time.Now().Add(kube.RecheckInterval)
			}
			rec.wakeAt(state.permissionsDue)
		}
		if !reflect.DeepEqual(next, stored) && rec.snap.LedgerErr == nil {
			rec.storeInPlace(ctx, z, next)
		}
	}
}

func (rec *reconciliation) waysOf(
	ctx context.Context, z *group.Zone, stored ledger.InPlace, recheck bool,
) (ledger.InPlace, error) {
	revisions := rollout.RevisionsToCompare(z)
	next := stored.For(z.Workload)
	// The update of a pod can be refused after the zone has stopped asking for updates in place.
	if len(revisions) == 0 && (len(next.Refused) == 0 || !slices.ContainsFunc(z.Pods, z.Outdated)) {
		return ledger.InPlace{}, nil
	}
	for _, revision := range revisions {
		if way, compared := next.Ways[revision]; compared && (!way.Forbidden || !recheck) {
			continue
		}
		way, err := rec.Cluster.WayFrom(ctx, z.Workload, revision)
		if err != nil {
			return next, err
		}
		next = next.WithWay(revision, way)
	}
	return next, nil
}

func (rec *reconciliation) storeInPlace(ctx context.Context, z *group.Zone, next ledger.InPlace) {
	edit := func(record *ledger.Record) { record.InPlace = next }
	if err := rec.Guard.AmendRecord(ctx, z, edit); err != nil {
		rec.fail(z.Name, "recording the way of an update in place", err)
		return
	}
	rec.snap.Ledger.Edit(z.Name, edit)
}

// recordRefusals stores why pods did not take a change in place, so that the next plan replaces them. It returns the
// rest of the wave.
func (rec *reconciliation) recordRefusals(ctx context.Context, wave []guard.Sent) (rest []guard.Sent) {
	for _, d := range wave {
		cause, refused := errors.AsType[workload.NotInPlaceError](d.Err)
		if !refused {
			rest = append(rest, d)
			continue
		}
		stored := rec.snap.Ledger.Zones[d.Zone.Name].InPlace.For(d.Zone.Workload)
		rec.storeInPlace(ctx, d.Zone, stored.WithRefusal(d.Pod, string(cause), d.Zone.Pods))
	}
	return rest
}
