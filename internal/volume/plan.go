// Package volume plans the growth of a group's PersistentVolumeClaims, and the recreation of its workloads with larger
// claim templates. Its functions are pure.
package volume

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// Observed is what is known of a group's volumes beyond its snapshot.
type Observed struct {
	// Volumes holds the claims of the namespace, if Known is set. Err is why the operator cannot read them.
	Volumes []*workload.Volume
	Known   bool
	Err     error
	// Copied names the zones that have a stored copy, in name order.
	Copied []string
	// RestartDueAt is when a plan last had Restarts.
	RestartDueAt time.Time
}

// Input is what a plan is made from.
type Input struct {
	Snapshot *group.Snapshot
	Observed
	Now time.Time
}

// Plan is what happens next to a group's volumes.
type Plan struct {
	// Grow holds the requests to write now, all of them in Zone.
	Grow []workload.VolumeGrowth
	Zone *group.Zone
	// Restarts holds the pods that have to restart for a file system to grow. The rollout planner decides when.
	Restarts []types.UID
	// Recreate is the zone whose workload is to be recreated now, or nil.
	Recreate *group.Zone

	Reasons []*reason.Reason
	// Wake is when to plan again, or zero.
	Wake time.Time
}

// Wanted reports whether a zone of the group asks for a size. Only then are the claims worth reading.
func Wanted(snap *group.Snapshot) bool {
	return slices.ContainsFunc(snap.Zones, func(z *group.Zone) bool { return len(z.VolumeSizes) > 0 })
}

// Next plans the growth of a group's volumes.
func Next(in Input) Plan {
	pl := &planner{Input: in}
	recreating := pl.explainCopies()
	if !Wanted(in.Snapshot) {
		return pl.Plan
	}
	zones := rollout.InOrder(in.Snapshot.Zones)
	if !in.Known {
		if in.Err != nil {
			pl.explain(reason.New(reason.VolumeRefused, zones[0].Name, "persistentvolumeclaims",
				"no volume grows, because the claims cannot be read: %v", in.Err))
		}
		return pl.Plan
	}
	for _, z := range zones {
		if !z.Deleting && !pl.grow(z) {
			return pl.Plan
		}
	}
	if !recreating {
		pl.recreate(zones)
	}
	return pl.Plan
}

type planner struct {
	Input
	Plan
}

func (pl *planner) explain(why *reason.Reason) { pl.Reasons = append(pl.Reasons, why) }

func (pl *planner) wakeAt(t time.Time) { pl.Wake = timing.Next(pl.Now, pl.Wake, t) }

// grow plans one zone, and reports whether all its claims have their sizes.
func (pl *planner) grow(z *group.Zone) bool {
	if z.HasMistakeIn(settings.KeyVolumeSize) {
		return false // The mistake has its own reason.
	}
	var claims, unproven []claim
	for _, wanted := range z.VolumeSizes {
		own := pl.claimsOf(z, wanted)
		if why := denyShrinking(z, own); why != nil {
			pl.explain(why)
			return false
		}
		if len(unproven) == 0 && !slices.ContainsFunc(own, claim.proves) {
			unproven = at(own, due, expanding, awaitingNode)
		}
		claims = append(claims, own...)
	}
	open := at(claims, due, expanding, awaitingNode, failed)
	if len(open) == 0 {
		return true
	}
	if broken := at(claims, failed); len(broken) > 0 {
		c := broken[0]
		pl.explain(reason.New(reason.VolumeGrowthFailed, z.Name, c.object(),
			"claim %s has failed to grow from %s to %s, so no other claim is changed: %s",
			c.Name, c.Capacity, c.Requested, c.Failure))
		return false
	}
	next := chooseNext(claims, unproven)
	if pl.awaitNodes(z, at(claims, awaitingNode)) {
		for _, c := range next {
			pl.Grow, pl.Zone = append(pl.Grow, c.growth()), z
		}
	}
	first := slices.Concat(at(claims, expanding, awaitingNode), next, open)[0]
	to := first.wanted.Size
	if first.stage != due {
		to = first.Requested // That may be an earlier, larger size, which cannot be taken back.
	}
	pl.explain(reason.New(reason.VolumesGrowing, z.Name, first.object(),
		"the volumes of %s grow, and %d of %s are done; claim %s goes from %s to %s",
		z.Name, len(claims)-len(open), display.Count(len(claims), "claim"), first.Name, first.Capacity, to))
	return false
}

// denyShrinking refuses a size that every claim of a template has outgrown. A single larger claim is left as it is, and
// so are claims that are larger than a template which has the size already.
func denyShrinking(z *group.Zone, claims []claim) *reason.Reason {
	if len(claims) == 0 || slices.ContainsFunc(claims, func(c claim) bool { return !c.tooLarge() }) {
		return nil
	}
	c := claims[0]
	if _, asked := z.LargerSizes().Of(c.wanted.Template); !asked {
		return nil
	}
	return reason.New(reason.VolumeCannotShrink, z.Name, c.object(),
		"the annotation %s asks for %s for %s, but claim %s has %s, and a volume cannot shrink; ask for at least that",
		settings.KeyVolumeSize, c.wanted.Size, c.wanted.Template, c.Name, c.Capacity)
}

// chooseNext returns the claims to request a size for. A size cannot be taken back, so while a template is unproven
// that is one claim of it, and none while another is under way. A request that has failed is lowered in any case.
func chooseNext(claims, unproven []claim) []claim {
	lowered := slices.DeleteFunc(at(claims, due), func(c claim) bool { return c.Requested.Bytes < c.wanted.Bytes })
	switch {
	case len(lowered) > 0:
		return lowered
	case len(unproven) == 0:
		return at(claims, due)
	case len(at(unproven, due)) < len(unproven):
		return nil
	}
	return []claim{slices.MinFunc(unproven, func(a, b claim) int {
		// A claim that was the first to get an earlier size goes first again.
		return cmp.Or(a.canaryRank()-b.canaryRank(), cmp.Compare(b.Requested.Bytes, a.Requested.Bytes))
	})}
}

// awaitNodes restarts the pods whose nodes do not grow a file system while it is mounted. It reports false if one of
// the claims has failed.
func (pl *planner) awaitNodes(z *group.Zone, claims []claim) bool {
	var waiting, stuck *reason.Reason
	for _, c := range claims {
		if c.pod == nil {
			pl.wakeAt(pl.RestartDueAt.Add(returnWithin))
			continue
		}
		deadline := c.nodeDeadline()
		pl.wakeAt(deadline)
		switch overdue := !pl.Now.Before(deadline); {
		case !c.restartHelps() && overdue:
			stuck = cmp.Or(stuck, reason.New(reason.VolumeGrowthFailed, z.Name, c.object(),
				"claim %s stays at FileSystemResizePending, although pod %s was created after the volume grew",
				c.Name, c.pod.Name))
		case !c.restartHelps():
		case !overdue:
			waiting = cmp.Or(waiting, c.awaitsNode(z, "pod %s restarts at %s unless its node grows it first",
				c.pod.Name, display.Time(deadline)).Ending(deadline))
		case !rollout.MayRestart(pl.Snapshot, z, c.pod):
			waiting = c.awaitsNode(z, "restart pod %s yourself, since Echelon does not: it restarts only in a group that "+
				"is OnDelete, and not a pod that a rollout partition keeps on its revision", c.pod.Name)
		default:
			pl.Restarts = append(pl.Restarts, c.pod.UID)
			waiting = cmp.Or(waiting, c.awaitsNode(z, "pod %s restarts as soon as the budget and the gates allow", c.pod.Name))
		}
	}
	if why := cmp.Or(stuck, waiting); why != nil {
		pl.explain(why)
	}
	return stuck == nil
}

func (c claim) awaitsNode(z *group.Zone, format string, args ...any) *reason.Reason {
	why := reason.New(reason.FileSystemResizePending, z.Name, c.object(),
		"the file system of claim %s has yet to grow; "+format, append([]any{c.Name}, args...)...)
	why.Since = c.AwaitsNodeSince
	return why
}
