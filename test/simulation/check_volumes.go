package simulation

import (
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/workload"
)

// The rules on volumes. A restart for a file system has to keep the budget and the gates too.
const (
	NoShrinking  Rule = "a claim's request is lowered only after a failure"
	SizeAsAsked  Rule = "a volume gets only a size that was asked for and tried"
	GrowsInTurn  Rule = "volumes grow one zone at a time"
	OneClaim     Rule = "one claim proves a size before the others get it"
	StoredBefore Rule = "a StatefulSet is deleted only around its pods, and as it is stored"
)

// growth is the operator's write of a claim's request.
type growth struct {
	by      *process
	size    gibibytes
	version string
	// began is when its reconcile began, which had seen every change from before viewFrom.
	began, viewFrom time.Time
}

// volumeRecord is what the checks know of a slot's claim.
type volumeRecord struct {
	// claims starts with nil, for the time before the claim.
	claims timeline[*claim]
	// tried holds the dry runs that have passed, and grown is the last real write.
	tried []growth
	grown growth
}

// hasGrown reports whether a claim needs nothing more for a size. Without a pod, the rest follows at a mount.
func (c *claim) hasGrown(size gibibytes, unmounted bool) bool {
	return c.capacity >= size || (unmounted && c.stage == awaitsNode && c.requested >= size)
}

// mayHaveGrown reports whether a reader could have found that of the slot's claim from a time on.
func (s *slot) mayHaveGrown(size gibibytes, since time.Time) bool {
	unmounted := s.zone.states.ever(since, func(pods podStates) bool { return pods[s.ordinal].revision == 0 })
	return s.claims.ever(since, func(c *claim) bool { return c != nil && c.hasGrown(size, unmounted) })
}

func (s *slot) mayHaveNoClaim(since time.Time) bool {
	return s.claims.ever(since, func(c *claim) bool { return c == nil })
}

// checkGrowthOfClaim runs just before the operator's write of a claim is stored.
func (w *world) checkGrowthOfClaim(s *slot, g growth) {
	z, c := s.zone, s.claim
	s.grown = g
	tried := slices.ContainsFunc(s.tried, func(dry growth) bool { return dry.size == g.size && dry.version == g.version })
	if !tried || !z.specs.ever(g.viewFrom, func(spec specState) bool { return spec.volumeSize == g.size }) {
		w.violate(SizeAsAsked, "the claim of %s gets %s; tried as a dry run: %t", s.name, g.size, tried)
	}
	if g.size < c.requested {
		if c.stage != tooLarge && c.stage != erring {
			w.violate(NoShrinking, "the claim of %s goes from %s to %s, and has not failed", s.name, c.requested, g.size)
		}
		return
	}
	w.checkEarlierZonesGrew(s, g)
	if slices.ContainsFunc(z.slots, func(other *slot) bool { return other.mayHaveGrown(g.size, g.viewFrom) }) {
		return
	}
	for _, other := range z.slots {
		// During a rename, began may be that of the other group's reconcile.
		together := len(z.labelled) == 1 && other.grown.by == g.by && other.grown.began.Equal(g.began)
		unseen := other.claims.ever(g.viewFrom, func(c *claim) bool { return c == nil || c.requested < g.size })
		if other != s && (together || !unseen) {
			w.violate(OneClaim, "the claim of %s gets %s while that of %s has yet to grow", s.name, g.size, other.name)
		}
	}
}

func (w *world) checkEarlierZonesGrew(s *slot, g growth) {
	z := s.zone
	if len(z.labelled) > 1 || (w.reversed && w.upheaval == settingsChange) {
		return // The operator may have seen other zones in the group, or another order.
	}
	for _, earlier := range w.zones {
		if earlier.group != z.group || len(earlier.labelled) > 1 || w.place(earlier) >= w.place(z) {
			continue
		}
		if !earlier.specs.ever(g.viewFrom, func(spec specState) bool {
			return spec.away || !slices.ContainsFunc(earlier.slots, func(other *slot) bool {
				return !other.mayHaveNoClaim(g.viewFrom) && !other.mayHaveGrown(spec.volumeSize, g.viewFrom)
			})
		}) {
			w.violate(GrowsInTurn, "the claim of %s gets %s before those of %s have grown", s.name, g.size, earlier.name)
		}
	}
}

// needsRemount reports whether a decision may have found that the slot's pod has kept a file system from growing for
// long enough. The claims come from a cache of any age.
func (w *world) needsRemount(s *slot, d decision) bool {
	return s.claims.ever(s.pod.created, func(c *claim) bool {
		return c != nil && c.stage == awaitsNode && s.pod.created.Before(c.since.Add(time.Second)) &&
			d.made.Sub(c.since) >= remountAfter-w.clockError(d.by)
	})
}

// storedCopy is what the checks read of the copy of a StatefulSet.
type storedCopy struct {
	ResourceVersion string               `json:"resourceVersion"`
	Pods            map[string]types.UID `json:"pods"`
}

func (w *world) copyOf(z *zone) (stored storedCopy) {
	if text := w.configMaps[workload.CopyName(z.name)].data[workload.CopyKey]; text != "" {
		must(json.Unmarshal([]byte(text), &stored))
	}
	return stored
}

// hasCopiedPod reports whether one of the pods that the zone's copy records is left.
func (w *world) hasCopiedPod(z *zone) bool {
	pods := w.copyOf(z).Pods
	return slices.ContainsFunc(z.slots, func(s *slot) bool { return s.pod != nil && s.pod.uid == pods[s.name] })
}

// checkSetDeletion runs just before the operator deletes a StatefulSet.
func (w *world) checkSetDeletion(z *zone, orphan bool) {
	if stored := w.copyOf(z).ResourceVersion; !orphan || stored != strconv.Itoa(z.set.version) {
		w.violate(StoredBefore, "%s is deleted at version %d, and its copy is of version '%s'; its pods stay: %t",
			z.name, z.set.version, stored, orphan)
	}
}

// checkTemplateSize runs just before the operator creates a StatefulSet.
func (w *world) checkTemplateSize(z *zone, size gibibytes) {
	asked := z.specs.ever(time.Time{}, func(spec specState) bool { return spec.volumeSize == size })
	proven := slices.ContainsFunc(z.slots, func(s *slot) bool { return s.mayHaveGrown(size, time.Time{}) })
	if !asked || !proven || size < z.set.templateSize {
		w.violate(SizeAsAsked, "the claim template of %s goes from %s to %s; a claim has that size: %t",
			z.name, z.set.templateSize, size, proven)
	}
}

// ungrown returns a slot whose claim has yet to get the zone's size, or nil.
func (z *zone) ungrown() *slot {
	for _, s := range z.slots {
		if s.claim != nil && !s.claim.hasGrown(z.set.volumeSize, s.pod == nil) {
			return s
		}
	}
	return nil
}

// unfinishedRecreation requires a zone with grow-volumes to end with its size in the template, and without a copy.
func (w *world) unfinishedRecreation(z *zone) *Violation {
	switch {
	case !z.growsTemplate:
	case z.set.gone || z.set.deleting:
		return broken(Converges, "%s is not created again", z.name)
	case z.set.replicas > 0 && z.set.templateSize < z.set.volumeSize:
		return broken(Converges, "the claim template of %s has %s, not %s", z.name, z.set.templateSize, z.set.volumeSize)
	case w.copyOf(z).ResourceVersion != "":
		return broken(Converges, "the copy of %s stays", z.name)
	}
	return nil
}
