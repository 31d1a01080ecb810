package status

import (
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/rollout"
)

// Update says which way some outdated pods of a zone will go.
type Update struct {
	Way  UpdateWay `json:"way"`
	Pods int       `json:"pods"`
	// Message says the same in a sentence, with the cause of a replacement.
	Message string `json:"message"`
}

// UpdateWay is how a pod gets a new revision.
type UpdateWay string

// The ways of an Update.
const (
	// WayResize means that the pod goes on serving.
	WayResize UpdateWay = "Resize"
	// WayDisrupt means that the pod is kept, and counts as down for a while.
	WayDisrupt UpdateWay = "Disrupt"
	WayReplace UpdateWay = "Replace"
)

func (in Input) updates(z *group.Zone, now time.Time) (updates []Update) {
	var ways []ledger.Way
	counts := map[ledger.Way]int{}
	for _, pod := range z.WantedPods() {
		if z.InPlace == "" || !z.Outdated(pod) || pod.Terminating {
			continue
		}
		way, known := rollout.WayOf(in.Snapshot, z, pod, now)
		if !pod.Ready && !z.HasNewRevision(pod) {
			way, known = ledger.Way{Replace: "a pod that is down is not updated in place"}, true
		}
		if !known {
			continue
		}
		if counts[way] == 0 {
			ways = append(ways, way)
		}
		counts[way]++
	}
	for _, way := range ways {
		update, how := Update{Way: WayResize, Pods: counts[way]}, "resized in place, with no restart"
		if way.Replace != "" {
			update.Way, how = WayReplace, "replaced, because "+way.Replace
		} else if way.Disrupts {
			update.Way, how = WayDisrupt, "updated in place, within the budget"
		}
		update.Message = display.Count(update.Pods, "pod") + " will be " + how
		updates = append(updates, update)
	}
	return updates
}
