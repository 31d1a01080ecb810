package workload_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestWhenAnAddedOrdinalIsKnownNeverToHaveBeenReady(t *testing.T) {
	zone := gt.Zone("a", 2)
	first := zone.Pod(1, gt.CrashingFromTheStart)
	deleted, gone := first.Pod(1, gt.Terminating), zone.Missing(1)
	second := zone.Pod(1, gt.Replaced, gt.Pending, gt.Aged(time.Second))
	type states = []gt.ZoneBuilder
	for name, tc := range map[string]struct {
		states states
		// unwatched means that the operator was away before the last state.
		unwatched, never bool
	}{
		"its pod crashes from the start":                {states{first}, false, true},
		"its pod is created later":                      {states{gone, first}, false, true},
		"the same pod is found after a restart":         {states{first, first}, true, true},
		"its pod is first seen after a restart":         {states{gone, first}, true, false},
		"its pod is Ready":                              {states{first, zone}, false, false},
		"its pod was seen Ready":                        {states{first, zone, first}, false, false},
		"its pod's status shows that it was Ready":      {states{first, first.Pod(1, gt.NotReadyFor(0))}, true, false},
		"its pod was seen being deleted":                {states{first, deleted, gone}, false, true},
		"its pod was seen being replaced":               {states{first, deleted, gone, second}, false, true},
		"its pod was replaced unseen":                   {states{first, second}, false, false},
		"its pod vanished unseen":                       {states{first, gone}, false, false},
		"the replacement is first seen after a restart": {states{first, deleted, second}, true, false},
		"the replacement is Ready": {
			states{first, deleted, second, zone.Pod(1, gt.Replaced)}, false, false},
		"the replacement was itself replaced unseen": {
			states{first, deleted, second, second.Pod(1, gt.Replaced)}, false, false},
		"the StatefulSet was recreated around the pod": {states{first, first.Recreated()}, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			var growth workload.Growth
			added := workload.SpanOf(1)
			for i, state := range tc.states {
				z := state.Build()
				growth = growth.Observe(z.Workload, z.Pods, added, !tc.unwatched || i < len(tc.states)-1)
				added = workload.Span{}
			}
			z := tc.states[len(tc.states)-1].Build()
			created, never := growth.NeverReady(z.Workload, z.Pods, 1)
			require.Equal(t, tc.never, never)
			if never {
				require.Equal(t, first.Build().Pod(1).Created, created, "the age of a volume is compared with the first pod's")
			}
		})
	}
}
