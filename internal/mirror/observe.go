package mirror

import (
	"reflect"
	"slices"
	"time"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
)

// Sighting is a zone as it was last observed.
type Sighting struct {
	Zone *group.Zone
	// Since is when this generation was first seen.
	Since time.Time
	// Gap means that changes may have gone unseen since.
	Gap bool
}

// Observe notes in the ledger how the zones have changed since they were last
// seen: the ordinals that an upscale added, and downscales that nobody claimed,
// as happens without webhooks. It returns the new sightings.
func Observe(v *budget.View, before map[string]Sighting, now time.Time) map[string]Sighting {
	paced := slices.ContainsFunc(v.Zones, func(z *group.Zone) bool { return z.ZonePause > 0 })
	after := make(map[string]Sighting, len(v.Zones))
	for _, z := range v.Zones {
		last := before[z.Name]
		if last.Zone == nil || last.Zone.UID != z.UID {
			last = Sighting{Zone: z, Since: now, Gap: true}
		}
		if after[z.Name] = last; z.Generation < last.Zone.Generation {
			continue
		}
		v.Ledger.Edit(z.Name, func(r *group.Record) {
			if paced && z.Replicas < last.Zone.Replicas && !r.LastDownscale.After(last.Since) {
				if leaving, few := r.Growth.Started(last.Zone, last.Zone.Start+z.Replicas, last.Zone.End()); len(leaving) > 0 || !few {
					r.Downscaled(z, now)
				}
			}
			r.Growth, r.Cleanup = grown(r.Growth, z, last, paced), observeSize(r.Cleanup, z)
		})
		if z.Generation > last.Zone.Generation {
			last.Since = now
		}
		after[z.Name] = Sighting{Zone: z, Since: last.Since}
	}
	return after
}

func grown(old group.Growth, z *group.Zone, last Sighting, paced bool) group.Growth {
	if !paced && !z.Prepare && z.Delay == 0 && z.DecommissionURL == "" && z.DownStep.Value == 0 {
		return group.Growth{} // nothing would hold its downscale back
	}
	next := old.Observe(z, group.Span{First: last.Zone.End(), End: z.End()}, !last.Gap)
	// A pod that has run shows that itself, so striking it out is not worth a write.
	same := !next.IsZero() && next.Set == old.Set && next.Version == old.Version && reflect.DeepEqual(next.Unborn, old.Unborn)
	for ordinal, uid := range next.Pods {
		same = same && old.Pods[ordinal] == uid
	}
	if same {
		return old
	}
	return next
}
