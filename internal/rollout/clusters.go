package rollout

import (
	"slices"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Each cluster of a group plans the rollout over all zones, and carries out only what concerns its own. They come to
// the same order, because they plan on the same objects and the same ledger.

// wholeGroup returns a copy of the snapshot in which the zones of other clusters are among Zones.
func wholeGroup(snap *group.Snapshot) *group.Snapshot {
	whole := *snap.Numbered()
	whole.Zones, whole.Remote = whole.Present(), nil
	return &whole
}

func ownZones(zones []*group.Zone) []*group.Zone {
	if !slices.ContainsFunc(zones, (*group.Zone).IsRemote) {
		return zones
	}
	return slices.DeleteFunc(slices.Clone(zones), (*group.Zone).IsRemote)
}

// awaitCluster explains that it is the turn of a zone in another cluster.
func (pl *planner) awaitCluster(z *group.Zone) {
	pl.blocked = true // A reservation here would hold up evictions for a rollout that this cluster does not make.
	pl.explain(reason.New(reason.OtherClusterRolling, z.Name, workload.Object(z.Name),
		"it is the turn of %s, which the operator in cluster %s rolls", z.Name, z.Cluster()))
}

// analyzesElsewhere is analyze for a zone in another cluster, whose operator keeps the record.
func (pl *planner) analyzesElsewhere(z *group.Zone) (running bool) {
	rel := pl.release(z)
	if !z.HasAnalysis() || z.UpdateRevision == "" || rel.Stable == z.UpdateRevision || rel.Passed || z.NeedsRollout() ||
		(countUpdated(z) == 0 && z.Missing() == 0) {
		return false
	}
	why := reason.New(reason.Soaking, z.Name, settings.KeySoak,
		"revision %s has yet to prove itself in %s", z.UpdateRevision, z.Name)
	if !rel.HealthySince.IsZero() {
		why.Since, why.Until = rel.HealthySince, rel.HealthySince.Add(z.Soak)
	}
	pl.blockAtGate(reason.Soaking, why, false)
	return true
}

// replaceWithoutLedger replaces the outdated pods that cannot run while the ledger is out of this cluster's reach. They
// serve nothing, so they need no claim. A replacement that would have to be listed as catching up does need the ledger.
func (pl *planner) replaceWithoutLedger(toRoll []*group.Zone) {
	if pl.Now.Before(pl.RetryAt) {
		pl.Calls.WakeAt(pl.RetryAt)
		return
	}
	for _, z := range ownZones(toRoll) {
		for _, pod := range z.WantedPods() {
			if z.StatusCurrent && !z.HasAfterRestartHook() && z.NeedsUpdate(pod) && pod.CannotRecover() &&
				!pod.Terminating && !z.IsUpdating(pod) {
				pl.restart(z, pod)
			}
		}
	}
}
