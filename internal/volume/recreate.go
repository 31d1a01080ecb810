package volume

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// ownersKnownAfter is how long a zone's pods and claims have to have had their owners before its workload is deleted.
// The garbage collector spares only those whose owner references it has already seen, and it sees them with a delay.
const ownersKnownAfter = 10 * time.Second

// NeedsRecreation reports whether the zone's claim templates are to get the sizes of its claims.
func NeedsRecreation(w *workload.Workload) bool {
	return w.GrowVolumes && !w.Deleting && len(w.LargerSizes()) > 0
}

// recreate chooses the first zone whose claim templates are outdated and that is at rest.
func (pl *planner) recreate(zones []*group.Zone) {
	for _, z := range zones {
		if !NeedsRecreation(z.Workload) {
			continue
		}
		why := TemplateOutdated(z, "is next")
		switch obstacle := pl.obstacle(z); {
		case z.Replicas == 0:
			// A copy is created only over its pods. Without any, nothing would tell a crash from a deliberate deletion.
			why = TemplateOutdated(z, "waits until it has a pod")
			why.Advisory = true
		case obstacle != "":
			why = TemplateOutdated(z, "waits, because "+obstacle)
		case pl.Recreate == nil:
			pl.Recreate = z
		}
		pl.explain(why)
	}
}

// TemplateOutdated says what keeps a zone from being recreated. The text completes "its recreation".
func TemplateOutdated(z *group.Zone, text string) *reason.Reason {
	return reason.New(reason.TemplateOutdated, z.Name, "spec.volumeClaimTemplates",
		"the claims of %s have grown, and its recreation with %s %s", z.Name, z.LargerSizes(), text)
}

// obstacle says why the zone should not be without its workload now. Nothing replaces a pod during that time, and the
// new workload takes its newest revision for the current one.
func (pl *planner) obstacle(z *group.Zone) string {
	snap := pl.Snapshot
	if frozen := budget.DenyIfFrozen(snap, z.Name); frozen != nil {
		return frozen.Message
	}
	unsettled := func(pod *workload.Pod) bool {
		return pod.Orphan || pod.Terminating || pod.Finished() || !z.Wants(pod.Ordinal)
	}
	rolling := func(pod *workload.Pod) bool { return z.NeedsUpdate(pod) || (!z.OnDelete && z.Outdated(pod)) }
	away := func(z *group.Zone) bool {
		return (z.Deleting || z.Absence == ledger.Deleted) && len(z.Pods)+len(z.Unowned) > 0
	}
	switch {
	case slices.ContainsFunc(snap.Members(), away):
		return "the pods of another zone are without their workload"
	case !z.StatusCurrent:
		return "its controller has yet to see its last change"
	case z.Missing() > 0 || len(z.Unowned) > 0 || slices.ContainsFunc(z.Pods, unsettled):
		return "one of its pods is missing, on its way out or yet to be adopted"
	case slices.ContainsFunc(z.Pods, rolling):
		return "it has pods on an old revision"
	case len(snap.Ledger.Claims) > 0 || len(snap.Ledger.Zones[z.Name].Intents) > 0:
		return "a pod of the group is being taken down"
	case !snap.Ledger.Zones[z.Name].Wish.At.IsZero():
		return "a count that was written to its /scale is on its way to the annotation " + settings.KeyDesired
	}
	if known := pl.ownedSince(z).Add(ownersKnownAfter); pl.Now.Before(known) {
		pl.wakeAt(known)
		return "the garbage collector may not know all its pods and claims yet"
	}
	return ""
}

// ownedSince returns when the last of the zone's pods and claims got its owner. A new workload adopts older pods, and
// a change of the retention policy gives old claims an owner.
func (pl *planner) ownedSince(z *group.Zone) time.Time {
	last := z.Created
	for _, pod := range z.Pods {
		last = timing.Latest(last, pod.Created)
	}
	for _, v := range pl.Volumes {
		for _, template := range z.ClaimTemplates {
			if _, made := z.OrdinalOfVolume(template, v.Name); made {
				last = timing.Latest(last, v.OwnedSince)
			}
		}
	}
	return last
}

// explainCopies gives a reason for each stored copy, and reports whether one of them is being worked on.
func (pl *planner) explainCopies() (recreating bool) {
	for _, name := range pl.Copied {
		present := pl.Snapshot.Zone(name)
		absent := group.ZoneNamed(pl.Snapshot.AbsentOrForgotten(), name)
		switch {
		case present != nil && !present.Deleting && NeedsRecreation(present.Workload):
			// The recreation starts over, by its own rules.
		case present != nil, absent != nil && len(absent.Pods) > 0:
			recreating = true
			pl.explain(reason.New(reason.TemplateOutdated, ReportedOn(pl.Snapshot, name), workload.Object(name),
				"%s is being recreated around its pods", workload.Describe(name)))
		case absent != nil:
			pl.explain(CopyLeft(ReportedOn(pl.Snapshot, name), name, PodsAreGone))
		}
	}
	return recreating
}

// ReportedOn names the zone that carries the reasons about one that may be absent.
func ReportedOn(snap *group.Snapshot, zone string) string {
	if snap.Zone(zone) == nil && len(snap.Zones) > 0 {
		return snap.Zones[0].Name
	}
	return zone
}

// PodsAreGone is a cause for CopyLeft.
const PodsAreGone = "none of the pods that it recorded is left"

// CopyLeft reports a stored copy from which no workload is created.
func CopyLeft(reportedOn, zone, cause string) *reason.Reason {
	name := workload.CopyName(zone)
	why := reason.New(reason.CopyNotRestored, reportedOn, "configmap/"+name,
		"%s is not created from its copy in ConfigMap %s, because %s; apply its manifest again, or delete that ConfigMap",
		workload.Describe(zone), name, cause)
	why.Advisory = true
	return why
}

// Step is the next write of a recreation.
type Step uint8

const (
	// Wait means that there is nothing to write now.
	Wait Step = iota
	// Store stores a copy of the workload, in place of any other.
	Store
	// Orphan deletes the workload, and leaves its pods.
	Orphan
	// Create makes the workload from its copy.
	Create
	// Finish restores the managedFields of the new workload, and then drops the copy.
	Finish
	// Discard drops a copy whose deletion can no longer take effect.
	Discard
	// Abandon means that the workload and the recorded pods are gone. The copy is kept for a person.
	Abandon
)

// Recreation is the state of one zone's recreation, as the API server has it.
type Recreation struct {
	// Copy and Workload are nil if they do not exist. The copy has to be read first.
	Copy     *workload.Copy
	Workload *workload.Workload
	// Pods holds pods that have the names which the copy records. They matter only while the workload is absent.
	Pods []*workload.Pod
	// Due means that the plan has chosen this version of the workload.
	Due bool
}

// Next returns the step that is safe whatever earlier attempts have done, and whichever of their requests may yet
// take effect.
func (r Recreation) Next() Step {
	switch c, w := r.Copy, r.Workload; {
	case c == nil && r.Due:
		return Store
	case c == nil:
		return Wait
	case w == nil && slices.ContainsFunc(r.Pods, func(pod *workload.Pod) bool { return Survives(c, pod) }):
		return Create
	case w == nil:
		return Abandon
	case w.UID != c.UID:
		return Finish
	case w.Deleting:
		return Wait
	case c.IsOf(w) && r.Due:
		return Orphan
	case c.IsOf(w):
		return Wait // A delete that was sent earlier can still succeed, so the copy has to stay.
	case r.Due:
		return Store
	}
	return Discard
}

// Survives reports whether a pod is one that the copy recorded, and was left behind by an orphaning delete. After any
// other delete, the pods keep their owner until they are gone.
func Survives(c *workload.Copy, pod *workload.Pod) bool {
	return pod != nil && c.Pods[pod.Name] == pod.UID && pod.Orphan && !pod.Terminating
}
