package ledgersync

import (
	"maps"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/workload"
)

// trackWhereabouts keeps what the rules of a RolloutGroup need to know of pods that are gone. It has to run before the
// list of zones and the lists of prepared pods are brought up to date.
func trackWhereabouts(snap *group.Snapshot) {
	if snap.LedgerErr != nil || snap.RolloutGroupsErr != nil || snap.Rules().Err != nil {
		return
	}
	for _, z := range snap.Numbered().Zones {
		next := ledger.Whereabouts{RemovedVoters: removedVoters(snap, z), Placement: placement(snap, z)}
		last := snap.Ledger.Zones[z.Name].Whereabouts
		if !slices.Equal(next.RemovedVoters, last.RemovedVoters) || !maps.Equal(next.Placement, last.Placement) {
			snap.Ledger.Edit(z.Name, func(rec *ledger.Record) { rec.Whereabouts = next })
		}
	}
}

// removedVoters adds the ordinals that the zone has lost since it was last listed, unless the application was told
// that they leave. It drops those that are back, and those that a person has given up.
func removedVoters(snap *group.Snapshot, z *group.Zone) []int {
	if !snap.Rules().Quorum {
		return nil
	}
	record := snap.Ledger.Zones[z.Name]
	voters := slices.Clone(record.RemovedVoters)
	// Pods that left before the group had a RolloutGroup, or with an earlier installation, are none of its voters.
	if m, _ := snap.Ledger.Member(z.Name); m.HasRolloutGroup && (m.UID == z.UID || z.FirstExisted().Before(z.Created)) {
		for ordinal := range m.All {
			prepared := record.Shutdown.Lists(ordinal) || record.Delayed.Lists(ordinal) ||
				budget.Decommissioning(snap, z, ordinal)
			if !z.Wants(ordinal) && !prepared {
				voters = append(voters, ordinal)
			}
		}
	}
	voters = slices.DeleteFunc(voters, func(ordinal int) bool {
		return z.Wants(ordinal) || snap.IsPodForgotten(z, ordinal)
	})
	return slices.Compact(slices.Sorted(slices.Values(voters)))
}

func placement(snap *group.Snapshot, z *group.Zone) (zones map[int]string) {
	if snap.Rules().TopologyKey == "" {
		return nil
	}
	for _, ordinal := range z.EveryOrdinal() {
		if zone := snap.TopologyZone(z, ordinal); zone != "" {
			if zones == nil {
				zones = map[int]string{}
			}
			zones[ordinal] = zone
		}
	}
	return zones
}

// pruneJoining ends the claim of an upscale that shows, or that can no longer be stored.
func pruneJoining(snap *group.Snapshot, readAt time.Time) {
	joining := snap.Ledger.Joining
	z := group.ZoneNamed(snap.Present(), joining.Zone)
	if z == nil && workload.IsRemote(joining.Zone) && readAt.Before(joining.Until) {
		return
	}
	if z == nil || !joining.Pending(z.Workload, readAt) {
		snap.Ledger.Joining = ledger.Joining{}
	}
}
