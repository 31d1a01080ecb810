package liveness

import (
	"context"
	"strings"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
)

// noteLifetime is how long the operator's note about a node is trusted. By then a dead node's pods are not Ready,
// and a note that a stopped operator has left behind must not block anything.
const noteLifetime = 2 * time.Minute

// LedgerNotes finds dead nodes for a process that cannot reach the pods. It uses the Leases, if it may list them, and
// the operator's notes in the ledger.
type LedgerNotes struct{ Leases *Leases }

// Observe adds the silent nodes to a view, and those that the operator has reported.
func (h LedgerNotes) Observe(snap *group.Snapshot) {
	h.Leases.Observe(snap)
	for _, note := range snap.Ledger.Notes {
		evidence := "the operator cannot reach"
		switch {
		case time.Since(note.Since) >= noteLifetime:
			continue
		case note.Code == reason.NodeSilent && !snap.Liveness.Leased:
			evidence = "the operator reports as silent"
		case note.Code != reason.PodUnreachable:
			continue
		}
		for _, pod := range snap.EachPod {
			_, dead := snap.Liveness.Dead[pod.Node]
			if dead || pod.Node == "" || pod.Name != strings.TrimPrefix(note.Object, "pod/") {
				continue
			}
			if snap.Liveness.Dead == nil {
				snap.Liveness.Dead = map[string]group.DeadNode{}
			}
			snap.Liveness.Dead[pod.Node] = group.DeadNode{Code: note.Code, Evidence: evidence, Since: note.Since}
		}
	}
}

// Verify probes nothing.
func (LedgerNotes) Verify(context.Context, *group.Snapshot) (bool, error) { return true, nil }

// Forget has nothing to forget.
func (LedgerNotes) Forget(group.Key) {}
