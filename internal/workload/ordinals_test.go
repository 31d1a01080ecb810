package workload_test

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func anySpan(r *rand.Rand) workload.Span {
	first := r.IntN(8)
	return workload.Span{First: first, End: first + r.IntN(8)}
}

func TestASpanWithoutAnotherHasExactlyTheOrdinalsThatAreLeft(t *testing.T) {
	for r := range gt.Seeds(t, 1000) {
		span, other := anySpan(r), anySpan(r)
		var want, got []int
		for ordinal := span.First; ordinal < span.End; ordinal++ {
			if ordinal < other.First || ordinal >= other.End {
				want = append(want, ordinal)
			}
		}
		for _, part := range span.Without(other) {
			require.Less(t, part.First, part.End)
			for ordinal := part.First; ordinal < part.End; ordinal++ {
				require.False(t, other.Has(ordinal))
				got = append(got, ordinal)
			}
		}
		require.Equal(t, want, got, "%v without %v", span, other)
	}
}

func TestOnlyAnOrdinalThatIsNoLongerTrackedCountsAsStarted(t *testing.T) {
	for r := range gt.Seeds(t, 200) {
		z := gt.Zone("a", 2).Resized(8).Pod(2+r.IntN(6), gt.Pending).Build()
		growth := workload.Growth{}.Observe(z.Workload, z.Pods, workload.Span{First: 2, End: 8}, true)
		before, want := jsonOf(t, growth), []int{0, 1}
		reduced := growth
		for _, ordinal := range r.Perm(9)[:r.IntN(10)] {
			reduced = reduced.Without(ordinal)
			if ordinal >= 2 && ordinal < 8 {
				want = append(want, ordinal)
			}
		}
		started, _ := reduced.MayHaveRun(z.Workload, z.Pods, workload.Span{First: 0, End: 8})
		require.ElementsMatch(t, want, started)
		require.JSONEq(t, before, jsonOf(t, growth), "a copy is not affected")
	}
}

func jsonOf(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}
