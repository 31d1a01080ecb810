package workload_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"

	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func rewritten(s *appsv1.StatefulSet) { s.ResourceVersion += "0" }

func TestWhichAddedOrdinalsMayHoldData(t *testing.T) {
	grown := plain.Resized(6).Pod(3, gt.Pending)
	type observation struct {
		zone gt.ZoneBuilder
		gap  bool
	}
	for name, tc := range map[string]struct {
		later []observation
		want  []int
	}{
		"an ordinal that is Pending or not yet created holds none": {nil, nil},
		"an ordinal whose Pending pod is created later holds none": {
			[]observation{{zone: grown.Pod(4, gt.Pending).Edit(rewritten)}}, nil,
		},
		"an ordinal that has run may hold data": {[]observation{{zone: grown.Pod(4)}}, []int{4}},
		"an ordinal that has run and is Pending again may hold data": {
			[]observation{{zone: grown.Pod(4)}, {zone: grown.Pod(4, gt.Replaced, gt.Pending)}}, []int{4},
		},
		"an ordinal that has run and is missing again may hold data": {
			[]observation{{zone: grown.Pod(4)}, {zone: grown}}, []int{4},
		},
		"an ordinal whose first pod was replaced may hold data": {
			[]observation{{zone: grown.Pod(3, gt.Replaced)}}, []int{3},
		},
		"an ordinal whose first pod is gone may hold data":           {[]observation{{zone: grown.Missing(3)}}, []int{3}},
		"no ordinal holds data after a gap in which nothing changed": {[]observation{{grown, true}}, nil},
		"after a gap with a change, all but the known pods may hold data": {
			[]observation{{grown.Pod(4, gt.Pending).Edit(rewritten), true}}, []int{4, 5},
		},
		"every ordinal of a recreated StatefulSet may hold data": {[]observation{{zone: grown.Recreated()}}, []int{3, 4, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			z := grown.Build()
			growth := workload.Growth{}.Observe(z.Workload, z.Pods, workload.Span{First: 3, End: 6}, true)
			for _, observation := range tc.later {
				z = observation.zone.Build()
				growth = growth.Observe(z.Workload, z.Pods, workload.Span{}, !observation.gap)
			}
			started, ok := growth.MayHaveRun(z.Workload, z.Pods, workload.Span{First: 2, End: 6})
			require.True(t, ok)
			require.Equal(t, append([]int{2}, tc.want...), started)
		})
	}
}

func TestARunawayUpscaleIsCheapToRecordAndToUndo(t *testing.T) {
	const huge = 2_000_000_000
	z := plain.Resized(huge).Pod(3).Pod(1000, gt.Pending).Build()
	growth := workload.Growth{}.Observe(z.Workload, z.Pods, workload.Span{First: 3, End: huge}, true)
	started, ok := growth.MayHaveRun(z.Workload, z.Pods, workload.Span{First: 3, End: huge})
	require.True(t, ok)
	require.Equal(t, []int{3}, started)

	_, ok = workload.Growth{}.MayHaveRun(z.Workload, z.Pods, workload.Span{First: 3, End: huge})
	require.False(t, ok, "without the record they cannot all be prepared")
	require.Zero(t, growth.Observe(plain.Build().Workload, plain.Build().Pods, workload.Span{}, true),
		"the record goes with the ordinals")
}

func TestAnOrdinalThatHasRunSinceItWasAddedAlwaysCountsAsStarted(t *testing.T) {
	for r := range gt.Seeds(t, 100) {
		zone, z, growth := gt.Zone("a", 2), gt.Zone("a", 2).Build(), workload.Growth{}
		ran, seenEnd, watched := map[int]bool{0: true, 1: true}, z.End(), true
		var incarnations []gt.PodState
		for range 40 {
			switch ordinal := r.IntN(6); {
			case r.IntN(4) == 0:
				for added := z.End(); added <= ordinal; added++ {
					delete(ran, added)
				}
				zone = zone.Resized(ordinal + 1)
			case z.Pod(ordinal) == nil && z.Wants(ordinal):
				incarnations = append(incarnations, gt.Replaced)
				zone = zone.Pod(ordinal, incarnations...).Pod(ordinal, gt.Pending)
			case z.Pod(ordinal) != nil && r.IntN(2) == 0:
				zone = zone.Pod(ordinal, gt.Starting, gt.Crashing)
				ran[ordinal] = true
			default:
				zone = zone.Missing(ordinal)
			}
			zone = zone.Edit(rewritten)
			z = zone.Build()
			if r.IntN(5) == 0 {
				watched = false
			} else {
				growth = growth.Observe(z.Workload, z.Pods, workload.Span{First: seenEnd, End: z.End()}, watched)
				seenEnd, watched = z.End(), true
			}
			started, _ := growth.MayHaveRun(z.Workload, z.Pods, workload.Span{First: z.Start, End: z.End()})
			for ordinal := range z.End() {
				if ran[ordinal] {
					require.Contains(t, started, ordinal)
				}
			}
		}
	}
}
