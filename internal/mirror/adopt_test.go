package mirror_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestTheCountWithWhichAStatefulSetAdoptsPods(t *testing.T) {
	one, had5 := mirroring("a", 1), mirroring("a", 5).Vanished(0)
	for name, tc := range map[string]struct {
		manifest gt.ZoneBuilder
		ordinals []int
		given    gt.Given
		want     int
	}{
		"too few replicas are raised": {
			one, []int{0, 1, 2}, nil, 3},
		"a count of zero is raised": {
			mirroring("a", 0), []int{0}, nil, 1},
		"a larger count is left as it is": {
			mirroring("a", 9), []int{0, 1, 2}, nil, 9},
		"a gap among the pods is kept": {
			one, []int{0, 4}, nil, 5},
		"the count runs from the first ordinal": {
			one.From(10), []int{10, 11}, nil, 2},
		"a lower first ordinal takes more replicas": {
			one, []int{10, 11}, nil, 12},
		"a missing top pod keeps its ordinal": {
			one, []int{0, 1}, gt.Given{b, had5}, 5},
		"a forgotten zone keeps its ordinals": {
			one, []int{0, 1}, gt.Given{b, had5, gt.Forgotten("a")}, 5},
		"another zone's size does not matter": {
			one, []int{0, 1}, gt.Given{b, mirroring("c", 5).Vanished(0)}, 2},
		"orphans that a new selector misses are kept": {
			one, nil, gt.Given{b, mirroring("a", 3).Pods(gt.Orphaned).Deleted(0)}, 3},
		"a zone without pods starts anew": {
			one, nil, gt.Given{b, had5}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			replicas, err := mirror.Adopt(tc.manifest.Build().Workload, tc.ordinals, tc.given.Snapshot())
			require.NoError(t, err)
			require.Equal(t, tc.want, replicas)
		})
	}
}

func TestAnAdoptionThatNoCountMakesSafeIsRefused(t *testing.T) {
	_, err := mirror.Adopt(a.From(1).Build().Workload, []int{0, 1}, gt.Given{}.Snapshot())
	require.ErrorContains(t, err, "pod a-0")
	_, err = mirror.Adopt(a.Build().Workload, []int{0, settings.MaxReplicas}, gt.Given{}.Snapshot())
	require.ErrorContains(t, err, "the limit is")
}

func TestAnAdoptionKeepsEveryOrdinalWithTheSmallestCount(t *testing.T) {
	for r := range gt.Seeds(t, 500) {
		had := mirroring("a", r.IntN(8)).From(3)
		w := mirroring("a", r.IntN(8)).From(r.IntN(4)).Build().Workload
		ordinals := slices.Sorted(slices.Values(r.Perm(12)[:1+r.IntN(4)]))
		replicas, err := mirror.Adopt(w, ordinals, gt.Given{b, had.Vanished(0)}.Snapshot())
		if ordinals[0] < w.Start {
			require.Error(t, err)
			continue
		}
		require.NoError(t, err)
		kept, end := workload.Span{First: w.Start, End: w.Start + replicas}, had.Build().End()
		require.False(t, had.Build().LosesPodsTo(w.Resized(replicas)))
		require.False(t, w.LosesPodsTo(w.Resized(replicas)))
		for _, ordinal := range ordinals {
			require.True(t, kept.Has(ordinal))
		}
		require.Contains(t, []int{w.End(), end, slices.Max(ordinals) + 1}, kept.End)
	}
}

func TestAnAdoptionKeepsTheOrdinalsOfAPredecessorThatTheCacheStillHas(t *testing.T) {
	predecessor := mirroring("a", 5).Deleting().Missing(4)
	replicas, err := mirror.Adopt(mirroring("a", 1).Build().Workload, []int{0, 1, 2, 3},
		gt.Given{predecessor, b, gt.Listed}.Snapshot())
	require.NoError(t, err)
	require.Equal(t, 5, replicas)
}

func TestAnAdoptionThatDropsALowOrdinalWithoutAPodIsRefused(t *testing.T) {
	had := a.Pods(gt.Orphaned).Missing(0).Deleted(0)
	_, err := mirror.Adopt(a.From(1).Build().Workload, []int{1, 2}, gt.Given{b, had}.Snapshot())
	require.Error(t, err, "no count keeps a-0, which has data on its volume")
}
