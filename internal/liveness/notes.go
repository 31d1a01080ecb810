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

// Observe adds the silent nodes to a snapshot, and those that the operator has reported.
func (n LedgerNotes) Observe(snap *group.Snapshot) {
	n.Leases.Observe(snap)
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
			if pod.Node != "" && pod.Name == strings.TrimPrefix(note.Object, "pod/") {
				addDeadNode(snap, pod.Node, group.DeadNode{Code: note.Code, Evidence: evidence, Since: note.Since})
			}
		}
	}
}

// Verify probes nothing.
func (LedgerNotes) Verify(context.Context, *group.Snapshot) (bool, error) { return true, nil }

// Forget has nothing to forget.
func (LedgerNotes) Forget(group.Key) {}
