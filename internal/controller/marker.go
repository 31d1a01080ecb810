package controller

import (
	"context"
	"errors"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// unreportedMarkerFailures is how often writing a marker may fail before that is reported.
// Failures are expected right after installation, when the webhooks are not up yet.
const unreportedMarkerFailures = 4

// writeMarkers updates each StatefulSet's marker, the annotation that shows what the stored ledger has on the zone.
// It has to run before the calls that start a decommission.
func (rec *reconciliation) writeMarkers(ctx context.Context, stored *group.Snapshot) {
	for _, z := range stored.Zones {
		marker, due := stored.PendingMarker(z)
		j := &rec.mem.lockedZone(z).marker
		if !due {
			*j = job{}
			continue
		}
		if j.due(time.Now()) {
			err := rec.Cluster.WriteMarker(ctx, z.Workload, marker)
			if errors.Is(err, workload.ErrChanged) {
				continue // the change triggers another reconcile
			}
			j.end(err, z.Name, "writing the annotation "+settings.KeyMarker, resyncInterval)
		}
		rec.wakeAt(j.retryAt)
		if j.failures > unreportedMarkerFailures && j.reason != nil {
			advice := *j.reason
			advice.Advisory = true
			rec.explain(&advice)
		}
	}
}
