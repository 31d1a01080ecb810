package cluster

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestASnapshotFindsWhatALookAtEveryPodFinds(t *testing.T) {
	const size = 12
	for r := range gt.Seeds(t, 200) {
		zone, idx := gt.Zone("a", size), NewIndex()
		w := zone.Build().Workload
		idx.PutWorkload(w)
		for _, selector := range []map[string]string{
			{"role": "0"}, {"role": "1"}, {"role": "9"}, {workload.PodLabel: "a-3"},
		}[:3+r.IntN(2)] {
			b := &zpdb.Budget{Name: fmt.Sprint(selector), Selector: workload.LabelsOf(selector)}
			idx.PutBudget(StoredBudget{Name: b.Name, Selector: b.Selector, Budget: b})
		}
		roles := gt.Pick(r, 1, 2, 20)
		var earlier, earlierCopy []*workload.Pod
		for range 60 {
			ordinal := r.IntN(size)
			states := []gt.PodState{
				gt.Labelled(workload.PodLabel, w.PodName(ordinal)), gt.Labelled("role", fmt.Sprint(r.IntN(roles))),
			}
			switch r.IntN(12) {
			case 0, 1, 2, 3:
				idx.removePod(w.PodName(ordinal))
			case 4:
				idx.PutPod(workload.PodOf(zone.Pod(ordinal, append(states, gt.Orphaned)...).PodObject(ordinal)))
			case 5:
				idx.SetPods(slices.Collect(maps.Values(idx.pods)))
			default:
				idx.PutPod(workload.PodOf(zone.Pod(ordinal, states...).PodObject(ordinal)))
			}

			require.True(t, slices.Equal(earlierCopy, earlier), "a change has reached an earlier snapshot")
			if r.IntN(3) == 0 {
				continue
			}
			owned := slices.SortedFunc(maps.Values(idx.pods), workload.ByOrdinal)
			owned = slices.DeleteFunc(owned, func(pod *workload.Pod) bool { return pod.Owner != w.UID })
			var selecting []*zpdb.Budget
			for _, name := range slices.Sorted(maps.Keys(idx.budgets)) {
				b := idx.budgets[name]
				if slices.ContainsFunc(owned, func(pod *workload.Pod) bool { return b.Selector.Selects(pod.Labels) }) {
					selecting = append(selecting, b.Budget)
				}
			}
			snap := idx.Snapshot(group.KeyOf(w))
			require.True(t, slices.Equal(owned, snap.Zones[0].Pods))
			require.Len(t, snap.Zones[0].Unowned, len(idx.pods)-len(owned))
			require.Equal(t, selecting, snap.Budgets)
			earlier, earlierCopy = snap.Zones[0].Pods, slices.Clone(snap.Zones[0].Pods)
		}
	}
}
