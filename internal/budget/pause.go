package budget

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

func pauseBetween(z, other *group.Zone, paced bool) time.Duration {
	switch {
	case !paced:
		return other.ZonePause
	case z.Leader != "" && !z.Prepare && hasPause(z):
		return z.ZonePause
	}
	return max(z.ZonePause, other.ZonePause)
}

func hasPause(z *group.Zone) bool { return z.Labels.Map()[settings.KeyZonePause] != "" }

// hasLastDownscale reports whether the zone has the last-downscale annotation, or is about to.
func hasLastDownscale(snap *group.Snapshot, z *group.Zone) bool {
	return !z.LastDownscale.IsZero() || (snap.Tracker == nil && snap.Ledger.Zones[z.Name].Unpublished)
}

// WaitsForDownscaleOf reports whether z has to wait while another zone is being scaled down.
func WaitsForDownscaleOf(z, other *group.Zone, paced bool) bool {
	return z.Prepare || (paced && pauseBetween(z, other, paced) > 0)
}

// denyIfTooSoonAfter refuses a downscale of z during another zone's downscale, or in the pause
// between zones that follows it.
func denyIfTooSoonAfter(snap *group.Snapshot, z, other *group.Zone, paced bool, now time.Time) *reason.Reason {
	object := workload.Object(other.Name)
	pause := pauseBetween(z, other, paced)
	if other.Absence == ledger.Unseen && slices.Contains(snap.Absent, other) && WaitsForDownscaleOf(z, other, paced) {
		// Its cluster may be using another ledger.
		return clusterOutage(other, "", 1, other.Cause).Reason(reason.OtherZoneDown, z.Name,
			"zones shrink one at a time, and "+other.Name+" may be shrinking")
	}
	if intents := pendingIntents(snap, other); len(intents) > 0 && WaitsForDownscaleOf(z, other, paced) {
		return ScalingDown(z, other).Ending(intents[len(intents)-1].ExpiresAt())
	}
	if until := unrecordedPauseEnd(snap, other, pause); now.Before(until) {
		return ScalingDown(z, other).Ending(until)
	}
	// The write that ends a decommission waits for nothing, so the pause holds only if no zone shrinks until then.
	if pause > 0 && WaitsForDownscaleOf(z, other, paced) && Decommissioning(snap, other, other.NextToLeave()) {
		return ScalingDown(z, other)
	}
	tracked, last := snap.Tracker[other.Name], snap.LastDownscale(other)
	problem := other.ProblemWith(settings.KeyLastDownscale)
	if problem == nil && !last.IsZero() {
		problem = other.ProblemWith(settings.KeyZonePause)
	}
	switch until := last.Add(pause); {
	case problem != nil:
		return reason.New(reason.InvalidSetting, z.Name, object,
			"the pause after a downscale of %s is unknown: its %s", other.Name, problem.Message)
	case tracked.Err != nil && WaitsForDownscaleOf(z, other, paced):
		return reason.New(reason.InvalidSetting, z.Name, object,
			"the pause after a downscale of %s is unknown: %v", other.Name, tracked.Err)
	case paced && z.Leader != "" && z.Force == nil && hasLastDownscale(snap, other) && !hasPause(z) && !hasPause(other):
		return reason.New(reason.InvalidSetting, z.Name, object,
			"a follower has to know how long to wait after a downscale of %s; add the label %s, with 0s for no pause",
			other.Name, settings.KeyZonePause)
	case pause > 0 && now.Before(until):
		return reason.New(reason.PauseBetweenZones, z.Name, object,
			"%s was scaled down at %s, and %s=%s keeps the other zones waiting until %s",
			other.Name, display.Time(last), settings.KeyZonePause, display.Duration(pause),
			display.Time(until)).Ending(until)
	}
	return nil
}

// unrecordedPauseEnd returns the latest end of the pause after a downscale that another cluster has claimed, or zero.
// Only that cluster turns the intent into the time of a downscale, and it does so some time after the write.
func unrecordedPauseEnd(snap *group.Snapshot, z *group.Zone, pause time.Duration) (until time.Time) {
	for _, intent := range snap.Ledger.Zones[z.Name].Intents {
		if z.IsRemote() && pause > 0 && !intent.Harmless {
			until = timing.Latest(until, intent.ExpiresAt().Add(pause))
		}
	}
	return until
}

// ScalingDown explains that a zone waits for another zone's downscale.
func ScalingDown(z, other *group.Zone) *reason.Reason {
	return reason.New(reason.OtherZoneScalingDown, z.Name, workload.Object(other.Name),
		"%s is being scaled down, and zones shrink one at a time", other.Name)
}
