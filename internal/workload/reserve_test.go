package workload_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func reserving(replicas int, reserved settings.OrdinalSet) workload.Ordinals {
	return workload.Ordinals{Replicas: replicas, Reserved: reserved}
}

// membersOf counts through the ordinals one by one, and shares no arithmetic with the package.
func membersOf(o workload.Ordinals) (members []int) {
	for ordinal := o.Start; len(members) < o.Replicas; ordinal++ {
		if !o.Reserved.Has(ordinal) {
			members = append(members, ordinal)
		}
	}
	return members
}

func minus(all, some []int) (rest []int) {
	for _, ordinal := range all {
		if !slices.Contains(some, ordinal) {
			rest = append(rest, ordinal)
		}
	}
	return rest
}

func ordinalsIn(spans []workload.Span) (ordinals []int) {
	for _, span := range spans {
		for ordinal := span.First; ordinal < span.End; ordinal++ {
			ordinals = append(ordinals, ordinal)
		}
	}
	return ordinals
}

func TestAnEditOfTheReservedOrdinalsRemovesThePodsThatAreNoLongerMembers(t *testing.T) {
	before := reserving(4, "1")
	require.Equal(t, []int{0, 2, 3, 4}, slices.Collect(before.All))
	for name, tc := range map[string]struct {
		after   workload.Ordinals
		removed []int
	}{
		"fewer replicas":                {reserving(3, "1"), []int{4}},
		"a member, with fewer replicas": {reserving(3, "1-2"), []int{2}},
		"a member alone":                {reserving(4, "1-2"), []int{2}},
		"a range of members":            {reserving(4, "1-3"), []int{2, 3}},
		"an ordinal returns":            {reserving(4, ""), []int{4}},
		"it returns beside the others":  {reserving(5, ""), nil},
		"ordinals above the members":    {reserving(4, "1,5-2147483647"), nil},
		"every ordinal":                 {reserving(4, "0-2147483647"), []int{0, 2, 3, 4}},
	} {
		require.Equal(t, tc.removed, ordinalsIn(before.RemovedBy(tc.after)), name)
	}
}

func TestAHugeRangeIsNotCountedThrough(t *testing.T) {
	const top = settings.MaxOrdinal
	w := gt.Zone("a", 3).Reserving("1-2147483647").Retiring("").Build()
	require.Equal(t, []int{0, top + 1, top + 2}, slices.Collect(w.All))
	started, withinLimit := workload.Growth{}.MayHaveRun(w.Workload, w.Pods, workload.Span{End: w.End()})
	require.True(t, withinLimit)
	require.Equal(t, []int{0, top + 1, top + 2}, started)
	require.Equal(t, reserving(3, "2-2147483647"), w.NextReserveStep(3))
}

func TestTheArithmeticOnOrdinalsAgreesWithCounting(t *testing.T) {
	for r := range gt.Seeds(t, 500) {
		o := workload.Ordinals{Start: r.IntN(3), Replicas: r.IntN(7), Reserved: gt.AnyOrdinals(r)}
		next := workload.Ordinals{Start: r.IntN(3), Replicas: r.IntN(7), Reserved: gt.AnyOrdinals(r)}
		members := membersOf(o)
		require.Equal(t, members, slices.Collect(o.All))
		require.Equal(t, members, ordinalsIn(o.Spans()))
		require.Equal(t, membersOf(o.Resized(o.Replicas + 1))[o.Replicas], o.End())
		for ordinal := range 20 {
			position := slices.Index(members, ordinal)
			require.Equal(t, position >= 0, o.Wants(ordinal))
			require.True(t, position < 0 || position == o.Position(ordinal))
		}
		require.Equal(t, minus(members, membersOf(next)), ordinalsIn(o.RemovedBy(next)), "from %v to %v", o, next)
		require.Equal(t, next, o.Moved(next.Replicas, o.MoveTo(next)))
	}
}

func TestTheWayToTheDesiredReservedOrdinalsHasNoDetour(t *testing.T) {
	for r := range gt.Seeds(t, 1000) {
		desired, target := gt.AnyOrdinals(r), r.IntN(7)
		w := gt.Zone("a", r.IntN(7)).Reserving(gt.AnyOrdinals(r)).Retiring(desired).Build().Workload
		w.Quorum = r.IntN(3) == 0
		first, final := membersOf(w.Ordinals), membersOf(reserving(target, desired))
		require.Equal(t, minus(first, minus(first, final)), membersOf(w.Staying(target)))
		for steps := 0; w.Ordinals != reserving(target, desired); steps++ {
			require.Less(t, steps, 20, "the steps do not end")
			next := w.NextReserveStep(target)
			removed, added := minus(membersOf(w.Ordinals), membersOf(next)), minus(membersOf(next), membersOf(w.Ordinals))
			step := []any{"from %v to %v, on the way to %d with %s", w.Ordinals, next, target, desired}
			require.Empty(t, minus(removed, minus(first, final)), step...)
			require.Empty(t, minus(added, final), step...)
			require.Empty(t, minus(removed, []int{w.NextToLeave()}), step...)
			if w.Quorum {
				require.LessOrEqual(t, len(removed)+len(added), 1, step...)
			} else {
				require.True(t, min(w.Replicas, target) <= next.Replicas && next.Replicas <= max(w.Replicas, target), step...)
			}
			w.Ordinals = next
		}
	}
}
