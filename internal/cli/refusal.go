package cli

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/reason"
)

// refusalLifetime is how long an Event about a refused write is believed. The operator repeats it every 30 minutes.
const refusalLifetime = 35 * time.Minute

// addRefusal marks a group's ledger as unusable if the operator cannot write it. Only an Event can tell, since the
// operator cannot leave a note. The newest Event counts, and only while the ledger is at the version that it names.
func (state *clusterState) addRefusal(ctx context.Context, snap *group.Snapshot) {
	if snap.LedgerErr != nil {
		return
	}
	ids := []ledgerstore.ID{ledgerstore.OfGroup(snap.Key)}
	for _, name := range snap.Spanning() {
		ids = append(ids, ledgerstore.OfBudget(snap.Namespace, name))
	}
	// A user who may not list Events is told so only where that leaves a pod unexplained.
	events, _ := state.listEvents(ctx, snap.Namespace, "type=Warning,reason="+string(reason.LedgerUnusable))
	events = slices.DeleteFunc(slices.Clone(events), func(e *corev1.Event) bool {
		return !isAboutZoneOf(snap, e) || time.Since(lastSeen(e)) > refusalLifetime
	})
	if len(events) == 0 {
		return
	}
	newest := slices.MaxFunc(events, func(a, b *corev1.Event) int { return lastSeen(a).Compare(lastSeen(b)) })
	for _, id := range ids {
		stored, _ := state.guard.Ledgers.Peek(id)
		if refusal := stored.RefusalIn(newest.Message); refusal != nil {
			snap.LedgerErr = refusal
			ledgersync.DropOutdatedReports(snap)
			return
		}
	}
}

func isAboutZoneOf(snap *group.Snapshot, e *corev1.Event) bool {
	return slices.ContainsFunc(snap.Zones, func(z *group.Zone) bool { return z.UID == e.InvolvedObject.UID })
}
