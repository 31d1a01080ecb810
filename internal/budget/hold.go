package budget

import (
	"cmp"
	"errors"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// denyIfOnHold refuses a disruption of the zone while a ledger may lack claims.
func denyIfOnHold(snap *group.Snapshot, zone string) *reason.Reason {
	for _, l := range snap.Ledgers() {
		if l.Hold.Until.IsZero() {
			continue
		}
		code := reason.LedgerRebuilt
		cause := "a ledger was lost or replaced by an older copy, and requests that it had admitted may still take effect"
		if l.Hold.Code == reason.ZoneJoined {
			code, cause = reason.ZoneJoined, "a zone has just changed its group, and others may follow"
		}
		if l.Hold.Code == reason.LedgerMoved {
			code, cause = reason.LedgerMoved, movedCause
		}
		return reason.New(code, zone, "ledger", blockedPrefix+"%s", cause).Ending(l.Hold.Until)
	}
	if snap.Moved() != nil {
		return reason.New(reason.LedgerMoved, zone, "ledger", blockedPrefix+movedCause)
	}
	for _, z := range snap.Zones {
		if z.Marker.IsZero() || z.Marker.Group == z.Group {
			continue
		}
		// If the zone changed its group again, the next group would look for its claims in the wrong ledger.
		if _, due := snap.PendingMarker(z); due {
			return reason.New(reason.ZoneJoined, zone, workload.Object(z.Name),
				blockedPrefix+"%s has changed its group, and its annotation %s has yet to say so", z.Name, settings.KeyMarker)
		}
	}
	return nil
}

const (
	blockedPrefix = "no pod is restarted, evicted or removed, because "
	movedCause    = "the ledger has moved to another cluster, and what the former one admitted may still take effect"
)

// DenyIfFrozen refuses a disruption of the zone while a ledger cannot be used, may lack claims, or counts a pod
// as down that the snapshot does not have. It also refuses while the group's RolloutGroup cannot be used.
func DenyIfFrozen(snap *group.Snapshot, zone string) *reason.Reason {
	if cutOff, is := errors.AsType[*group.ClusterError](snap.LedgerErr); is {
		why := reason.New(cutOff.Code, zone, "ledger", blockedPrefix+"%v", snap.LedgerErr)
		why.Since = cutOff.Since
		return why
	}
	if snap.LedgerErr != nil {
		return reason.New(reason.LedgerUnusable, zone, "ledger", blockedPrefix+"%v", snap.LedgerErr)
	}
	if pod := snap.Ledger.Decommission.Pod; pod != "" && !snap.Ledger.Orphaned.IsZero() {
		return reason.New(reason.OtherZoneScalingDown, zone, "pod/"+pod,
			blockedPrefix+"pod %s is being decommissioned, and a StatefulSet has left the group and may come back", pod).
			Ending(snap.Ledger.Orphaned.Add(ledger.OrphanGrace))
	}
	return cmp.Or(denyIfRulesUnusable(snap, zone), denyIfOnHold(snap, zone))
}
