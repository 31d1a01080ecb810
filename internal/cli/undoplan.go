package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/workload/statefulset"
)

// This file finds the revision to which undo takes each zone. It does no I/O.

// zonePast is a zone with what is known of its earlier revisions.
type zonePast struct {
	*group.Zone
	revisions []statefulset.Revision
	// recorded is the zone's last rollout that ended with the group Settled. It is zero if the history has none.
	recorded rolloutgroup.RevisionChange
}

func newZonePast(z *group.Zone, revisions []statefulset.Revision, history []ledger.PastOperation) zonePast {
	past := zonePast{Zone: z, revisions: revisions}
	for _, operation := range history {
		for _, change := range operation.Revisions {
			if change.Zone == z.Name {
				past.recorded = change
			}
		}
	}
	return past
}

// revision finds a revision by its name or its number.
func (z zonePast) revision(name string) (statefulset.Revision, bool) {
	for _, r := range z.revisions {
		if r.Name == name || strconv.FormatInt(r.Number, 10) == name {
			return r, true
		}
	}
	return statefulset.Revision{}, false
}

// created is zero for a revision that Kubernetes no longer keeps.
func (z zonePast) created(name string) time.Time {
	r, _ := z.revision(name)
	return r.Created
}

func (z zonePast) listRevisions() string {
	var names []string
	for _, r := range z.revisions {
		names = append(names, fmt.Sprintf("%d (%s)", r.Number, r.Name))
	}
	if len(names) == 0 {
		return z.Name + " has no revision"
	}
	return "the revisions of " + z.Name + " are " + strings.Join(names, ", ")
}

// leaving returns the revision that the zone has yet to leave, or "" if its rollout is complete.
func (z zonePast) leaving() string {
	if z.CurrentRevision != z.UpdateRevision {
		return z.CurrentRevision
	}
	if i := slices.IndexFunc(z.WantedPods(), z.Outdated); i >= 0 {
		return z.WantedPods()[i].Revision
	}
	return ""
}

// goingBack reports whether the zone's unfinished rollout is itself the way back from a release that failed.
func (z zonePast) goingBack() bool {
	leaving := z.leaving()
	switch {
	case leaving == z.recorded.To:
		return false
	case z.UpdateRevision == z.recorded.To && leaving != z.recorded.From:
		return true
	case z.CurrentRevision == z.UpdateRevision:
		// A StatefulSet that was recreated around its pods takes its newest revision for the current one.
		return !z.created(leaving).Before(z.created(z.UpdateRevision))
	}
	return z.created(leaving).After(z.created(z.UpdateRevision))
}

// reverting reports whether the zone is reversing its last finished rollout, and nothing says that this fails.
func (z zonePast) reverting() bool {
	fails := func(pod *workload.Pod) bool { return !z.Outdated(pod) && pod.Failing() }
	return z.leaving() == z.recorded.To && z.UpdateRevision == z.recorded.From && !slices.ContainsFunc(z.Pods, fails)
}

// releaseSpread is how far apart the StatefulSets of one release are taken to be applied.
const releaseSpread = 10 * time.Minute

// beforeRelease returns the revision that a zone had before its unfinished rollout. It also returns a time between that
// revision and the release, which tells the two apart in the other zones.
func (z zonePast) beforeRelease() (name string, boundary time.Time) {
	name, released := z.leaving(), z.created(z.UpdateRevision)
	if z.goingBack() {
		name, released = z.UpdateRevision, z.created(z.leaving())
	} else if good, known := z.revision(name); known {
		for _, r := range z.revisions {
			if r.Number > good.Number && r.Created.After(good.Created) {
				released = timing.Earliest(released, r.Created) // An attempt at a fix may have followed the release.
			}
		}
	}
	if released.IsZero() || released.Before(z.created(name)) {
		return name, time.Time{}
	}
	return name, released.Add(-min(releaseSpread, released.Sub(z.created(name))/2))
}

// revisionAt returns the newest revision from before a time, if the zone's template has changed since then.
func (z zonePast) revisionAt(boundary time.Time) string {
	if !boundary.IsZero() && !z.created(z.UpdateRevision).Before(boundary) {
		for _, r := range slices.Backward(z.revisions) {
			if r.Name != z.UpdateRevision && !r.Created.After(boundary) {
				return r.Name
			}
		}
	}
	return z.UpdateRevision
}

// lastGoodRevisions returns the revision to go back to for each of the named zones. A zone that is there already, or
// that had no part in the rollout, gets the revision that it has.
func lastGoodRevisions(all, named []zonePast, history []ledger.PastOperation) (map[string]string, error) {
	unfinished := slices.DeleteFunc(slices.Clone(all), func(z zonePast) bool { return z.leaving() == "" })
	switch {
	case len(unfinished) == 0:
		return beforeFinishedRollout(named, history)
	case slices.ContainsFunc(unfinished, func(z zonePast) bool { return !z.reverting() }):
		return beforeUnfinishedRollout(all), nil
	}
	// A command that is repeated must not bring the bad revision back.
	good, _ := beforeLastOperation(all, history)
	return good, nil
}

func beforeUnfinishedRollout(zones []zonePast) map[string]string {
	var boundary time.Time
	// The history misses a rollout at whose end no operator ran. It is up to date if an unfinished zone agrees with it.
	upToDate := false
	for _, z := range zones {
		if z.leaving() != "" {
			name, at := z.beforeRelease()
			boundary, upToDate = timing.Earliest(boundary, at), upToDate || name == z.recorded.To
		}
	}
	good := map[string]string{}
	for _, z := range zones {
		switch {
		case upToDate && z.recorded.To != "":
			good[z.Name] = z.recorded.To
		case z.leaving() == "":
			good[z.Name] = z.revisionAt(boundary)
		default:
			good[z.Name], _ = z.beforeRelease()
			// The zone may have completed the bad release, and be on its way to a fix that has failed too.
			earlier := z.revisionAt(boundary)
			if z.created(good[z.Name]).After(boundary) && earlier != z.UpdateRevision {
				good[z.Name] = earlier
			}
		}
	}
	return good
}

func beforeFinishedRollout(zones []zonePast, history []ledger.PastOperation) (map[string]string, error) {
	good, unrecorded := map[string]string{}, false
	for _, z := range zones {
		good[z.Name] = z.UpdateRevision
		// The group has not been Settled on this revision, as when its last pod does not catch up.
		if z.recorded.To != "" && z.recorded.To != z.UpdateRevision {
			good[z.Name], unrecorded = z.recorded.To, true
		}
	}
	if unrecorded {
		return good, nil
	}
	if good, found := beforeLastOperation(zones, history); found {
		return good, nil
	}
	// Of several earlier revisions, any could be one that has failed.
	z := zones[0]
	if len(zones) == 1 && len(z.revisions) == 2 && z.revisions[0].Created.Before(z.created(z.UpdateRevision)) {
		return map[string]string{z.Name: z.revisions[0].Name}, nil
	}
	return nil, negativeAnswer(fmt.Sprintf("nothing was changed: no rollout is unfinished, and the history has none; "+
		"name a zone, and a revision with --to-revision; %s", z.listRevisions()))
}

// beforeLastOperation goes by the last operation that rolled out any of the zones.
func beforeLastOperation(zones []zonePast, history []ledger.PastOperation) (good map[string]string, found bool) {
	good = map[string]string{}
	for _, z := range zones {
		good[z.Name] = z.UpdateRevision
	}
	for i := len(history) - 1; i >= 0 && !found; i-- {
		for _, change := range history[i].Revisions {
			if good[change.Zone] != "" {
				good[change.Zone], found = change.From, true
			}
		}
	}
	return good, found
}

// undoStep takes a zone to a revision.
type undoStep struct {
	zonePast
	to statefulset.Revision
}

// undoSteps returns a step for each zone that has to change. Those that have completed the rollout come first, since
// only an unfinished zone tells a repeated command that there is something to undo.
func undoSteps(zones []zonePast, wanted map[string]string) (steps []undoStep, _ error) {
	var unfinished []undoStep
	for _, z := range zones {
		to, kept := z.revision(wanted[z.Name])
		switch {
		case wanted[z.Name] == z.UpdateRevision || (kept && to.Name == z.UpdateRevision):
		case !kept:
			return nil, fmt.Errorf("nothing was changed: Kubernetes keeps no revision %q of %s "+
				"(see spec.revisionHistoryLimit); %s", display.Truncate(wanted[z.Name]), z.Name, z.listRevisions())
		case z.leaving() == "":
			steps = append(steps, undoStep{z, to})
		default:
			unfinished = append(unfinished, undoStep{z, to})
		}
	}
	return append(steps, unfinished...), nil
}
