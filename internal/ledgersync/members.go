package ledgersync

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// The ledger lists the group's zones, so that Echelon notices when one of them disappears.

// ListsZones reports whether the ledger has to list the group's zones. It does not for a StatefulSet without a
// group that asks nothing of Echelon.
func ListsZones(snap *group.Snapshot) bool {
	return !snap.Ungrouped || len(snap.Budgets) > 0 || len(snap.Ledger.Members) > 0 || snap.Spans() ||
		slices.ContainsFunc(snap.Zones, func(z *group.Zone) bool { return z.ScaledOrGuarded() || z.AfterRestartURL != "" })
}

// syncMembers brings the ledger's list of zones up to date, and stops counting the zones that it forgets.
func syncMembers(snap *group.Snapshot, readAt time.Time) {
	if snap.LedgerErr != nil || !ListsZones(snap) {
		return
	}
	abandoned := abandoned(snap)
	for _, z := range snap.Zones {
		listPresent(snap, z, false)
	}
	for _, z := range ownAbsent(snap) {
		listAbsent(snap, z, readAt)
	}
	for _, z := range ownAbsent(snap) {
		if abandoned || mayForget(snap, z, readAt) {
			ForgetZone(snap, z.Name)
		}
	}
	releaseForgotten(snap, readAt)
	listOutside(snap)
	pruneMembers(snap, readAt)
}

// listOutside lists the zones of other groups under the same budget. A zone that has left this group keeps its entry as
// a member for as long as anything depends on that.
func listOutside(snap *group.Snapshot) {
	for _, z := range snap.Outside {
		m, listed := snap.Ledger.Member(z.Name)
		released := !m.Outside && m.Forgotten && group.ZoneNamed(snap.ForgottenZones, z.Name) == nil
		if z.Absence != "" || (listed && !m.Outside && !released) {
			continue
		}
		if released {
			snap.Ledger.DropWorkOn(z.Name)
		}
		listPresent(snap, z, true)
	}
}

// abandoned reports whether none of the listed zones has a StatefulSet in the group or a pod left.
func abandoned(snap *group.Snapshot) bool {
	listed := func(z *group.Zone) bool {
		_, found := snap.Ledger.Member(z.Name)
		return found
	}
	hasPods := func(z *group.Zone) bool { return z.Absence == ledger.Deleted && len(z.Pods) > 0 }
	return !slices.ContainsFunc(snap.Present(), listed) && !slices.ContainsFunc(snap.Absent, hasPods)
}

func listPresent(snap *group.Snapshot, z *group.Zone, outside bool) {
	old, listed := snap.Ledger.Member(z.Name)
	m := ledger.Member{ZoneID: old.ZoneID, Outside: outside, Created: old.Created,
		Description: ledger.DescriptionOf(z.Workload)}
	if z.CountErr != nil {
		m.Ordinals = old.Ordinals
	}
	if !outside {
		m.Progress, m.MovedAt = old.Progress, old.MovedAt
		m.Sequence = max(m.Sequence, 1)
		m.FormerEnd = formerEnd(old, z)
		m.HasRolloutGroup = snap.RolloutGroup != nil || (snap.RolloutGroupsErr != nil && old.HasRolloutGroup)
	}
	if old.UID != z.UID {
		m.Created = timing.Earliest(m.Created, z.FirstExisted())
		last := timing.Latest(old.LastDownscale, snap.Ledger.Zones[z.Name].LastDownscale)
		if listed && !outside && last.After(z.LastDownscale) {
			// The last-downscale annotation was deleted with the earlier StatefulSet.
			snap.Ledger.Edit(z.Name, func(rec *ledger.Record) { rec.Downscaled(z.Workload, last) })
		}
	}
	putMember(snap, old, m)
}

// formerEnd returns the end of the ordinals that the zone lost by being recreated smaller. It returns 0
// once their pods have run again.
func formerEnd(old ledger.Member, z *group.Zone) int {
	end := old.FormerEnd
	if had := old.End(); old.UID != z.UID && had > z.End() {
		end = max(end, had)
	}
	for ordinal := range z.Resized(z.Position(end)).All {
		if pod := z.Pod(ordinal); pod == nil || !pod.Ran {
			return end
		}
	}
	return 0
}

func listAbsent(snap *group.Snapshot, z *group.Zone, readAt time.Time) {
	old, listed := snap.Ledger.Member(z.Name)
	if !listed {
		return
	}
	m := old
	m.UID, m.Selector, m.Ordinals = z.UID, z.Selector, z.Ordinals
	if m.Absence != z.Absence {
		m.Absence, m.AbsentSince = z.Absence, readAt.UTC()
	}
	if m.Absence == ledger.Relabelled && !m.Outside && !m.Forgotten && readAt.Before(m.AbsentSince.Add(joinHold)) {
		snap.Ledger.HoldUntil(reason.ZoneJoined, m.AbsentSince.Add(joinHold))
	}
	putMember(snap, old, m)
	if handedOver(snap, z, m, readAt) {
		snap.Ledger.DropWorkOn(z.Name)
		snap.Ledger.Edit(z.Name, func(rec *ledger.Record) {
			*rec = ledger.Record{Pause: ledger.Pause{LastDownscale: rec.LastDownscale}, Release: rec.Release}
		})
	}
}

func putMember(snap *group.Snapshot, old, m ledger.Member) {
	if !old.Equal(m) {
		snap.Ledger.PutMember(m)
	}
}

// handedOver reports whether the group that a relabelled zone went to has taken its record over.
// A zone without a marker cannot show that, so its new group gets some time.
func handedOver(snap *group.Snapshot, z *group.Zone, m ledger.Member, readAt time.Time) bool {
	switch {
	case z.Absence != ledger.Relabelled:
		return false
	case z.Marker.IsZero():
		return !readAt.Before(m.AbsentSince.Add(ledger.ClaimLifetime))
	}
	// A marker from before the zone came here has a lower sequence.
	return group.KeyIn(z.Workload, z.Marker.Group) != snap.Key && z.Marker.Sequence >= m.Sequence
}

// mayForget reports whether an absent zone has counted for long enough.
func mayForget(snap *group.Snapshot, z *group.Zone, readAt time.Time) bool {
	m, _ := snap.Ledger.Member(z.Name)
	switch {
	case !readAt.Before(m.AbsentSince.Add(ledger.RememberFor)):
		return true
	case z.Absence == ledger.Deleted:
		return z.Replicas == 0
	}
	return !readAt.Before(snap.Ledger.Hold.Until) &&
		budget.AvailabilityOf(snap, ledger.Eviction, readAt).Zone(z).Count == 0
}

// ForgetZone stops counting an absent zone. It reports false if the group counts no absent zone of that name.
func ForgetZone(snap *group.Snapshot, name string) bool {
	named := func(z *group.Zone) bool { return z.Name == name && z.Absence != "" }
	m, listed := snap.Ledger.Member(name)
	if (!listed && !m.IsPlaceholder()) || !slices.ContainsFunc(snap.RelevantZones(), named) {
		return false
	}
	m.Forgotten = true
	if !m.IsLocal() && m.AbsentSince.IsZero() {
		m.AbsentSince = snap.Arrived.UTC()
	}
	snap.Ledger.PutMember(m)
	if i := slices.IndexFunc(snap.Absent, named); i >= 0 {
		snap.ForgottenZones = append(slices.Clip(snap.ForgottenZones), snap.Absent[i])
	}
	if m.Absence == ledger.Deleted || !m.IsLocal() {
		snap.Ledger.DropWorkOn(name)
	}
	snap.Absent = slices.DeleteFunc(slices.Clone(snap.Absent), named)
	snap.Outside = slices.DeleteFunc(slices.Clone(snap.Outside), named)
	return true
}

// releaseForgotten takes the forgotten zones out of the snapshot that nothing depends on any more.
func releaseForgotten(snap *group.Snapshot, readAt time.Time) {
	snap.ForgottenZones = slices.DeleteFunc(slices.Clone(snap.ForgottenZones), func(z *group.Zone) bool {
		m, _ := snap.Ledger.Member(z.Name)
		awaited := z.Absence == ledger.Relabelled && !handedOver(snap, z, m, readAt) &&
			readAt.Before(m.AbsentSince.Add(ledger.RememberFor))
			// An open intent may yet turn out to have started a pause between zones.
		return !z.IsRemote() && !awaited && len(snap.Ledger.Zones[z.Name].Intents) == 0 && !readAt.Before(waitsEndAt(snap, z))
	})
}

// pruneMembers removes the entries of the zones that the snapshot no longer has.
func pruneMembers(snap *group.Snapshot, readAt time.Time) {
	zones := snap.Listed()
	unused := func(m ledger.Member) bool {
		undecided := !m.IsLocal() || (m.Outside && snap.BudgetsErr != nil)
		return (!undecided && group.ZoneNamed(zones, m.Zone()) == nil) || isLongGone(snap, m, readAt)
	}
	if !slices.ContainsFunc(snap.Ledger.Members, unused) {
		return
	}
	var members []ledger.Member
	for _, m := range snap.Ledger.Members {
		if unused(m) {
			snap.Ledger.DropWorkOn(m.Zone())
		} else {
			members = append(members, m)
		}
	}
	snap.Ledger.Members = members
}

// waitsEndAt is when the pause between zones and the soak that an absent zone started are both over.
func waitsEndAt(snap *group.Snapshot, z *group.Zone) time.Time {
	pause := z.ZonePause
	for _, other := range snap.Zones {
		pause = max(pause, other.ZonePause)
	}
	return timing.Latest(snap.LastDownscale(z).Add(pause), snap.SoakEnd(z))
}

// ForgetsAt is the latest time at which an absent zone stops counting.
func ForgetsAt(snap *group.Snapshot, z *group.Zone) time.Time {
	m, _ := snap.Ledger.Member(z.Name)
	if m.AbsentSince.IsZero() {
		return time.Time{}
	}
	return m.AbsentSince.Add(ledger.RememberFor)
}

// Absences returns a reason for each zone that Absent returns.
func Absences(snap *group.Snapshot) (reasons []*reason.Reason) {
	for _, z := range snap.RelevantAbsent() {
		if z.Absence == ledger.Unseen {
			continue // It is reported as a zone that is down.
		}
		m, _ := snap.Ledger.Member(z.Name)
		why := reason.New(reason.ZoneAbsent, z.Name, workload.Object(z.Name),
			"%s, and counts by its pods against its size of %d until %s",
			z.DescribeAbsence(), z.Replicas, display.Time(ForgetsAt(snap, z)))
		why.Since, why.Advisory = m.AbsentSince, true
		reasons = append(reasons, why)
	}
	return reasons
}

// ReplaceMembers stores a list of zones, unless the ledger's has changed from the one that it was made from.
func ReplaceMembers(snap *group.Snapshot, known, next []ledger.Member) {
	if slices.EqualFunc(snap.Ledger.Members, known, ledger.Member.Equal) {
		snap.Ledger.Members = next
	}
}
