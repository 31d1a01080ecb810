package status

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/volume"
)

func (in Input) volumes(now time.Time) volume.Input {
	return volume.Input{Snapshot: in.Snapshot, Observed: in.Volumes, Now: now}
}

// growing reports whether volumes are growing, or a workload has yet to get their size.
func growing(reasons []*reason.Reason) bool {
	return slices.ContainsFunc(reasons, func(r *reason.Reason) bool { return r.Code.Growth() && !r.Advisory })
}

// withoutRefusedGrowth drops the planner's word that a claim grows, if the API server has refused that.
func withoutRefusedGrowth(reasons []*reason.Reason) []*reason.Reason {
	return slices.DeleteFunc(slices.Clone(reasons), func(r *reason.Reason) bool {
		return r.Code == reason.VolumesGrowing && slices.ContainsFunc(reasons, func(other *reason.Reason) bool {
			return other.Code == reason.VolumeRefused && other.Object == r.Object
		})
	})
}

var (
	zoneClaims = describe("zone_volume_claims", "A zone's bound claims of a template that volume-size names.",
		"statefulset", "template")
	zoneGrownClaims = describe("zone_grown_volume_claims", "Those of the claims that have the size.",
		"statefulset", "template")
)
