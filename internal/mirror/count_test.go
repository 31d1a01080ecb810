package mirror_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func share(z gt.ZoneBuilder, weight string) gt.ZoneBuilder {
	return z.Annotate(settings.KeyShare, weight)
}

func ratio(z gt.ZoneBuilder, ratio string) gt.ZoneBuilder {
	return z.Annotate(settings.KeyRatio, ratio)
}

func TestSharesRatiosAndBounds(t *testing.T) {
	bounded := a.Annotate(settings.KeyMinReplicas, "2").Annotate(settings.KeyMaxReplicas, "5")
	scenarios{
		"equal shares break ties by name": {
			gt.Given{share(c, "1"), share(b, "1"), share(a, "1")}, asks(11), []string{"a to 4", "b to 4"}},
		"shares follow their weights": {
			gt.Given{share(a, "0.5"), share(b, "1.5")}, asks(8), []string{"a to 2", "b to 6"}},
		"a zone without a share mirrors the whole count": {
			gt.Given{share(a, "1"), share(b, "1"), c}, asks(6), []string{"c to 6"}},
		"shares span groups": {
			gt.Given{share(a, "1"), share(b, "1").Ungrouped()}, asks(8), []string{"a to 4"}},
		"shares span spellings of the reference's kind": {
			gt.Given{share(a, "1"), share(b, "1").Annotate(settings.KeyMirrorKind, "replicatemplate")}, asks(6), nil},
		"shares do not span references": {
			gt.Given{share(a, "1"), share(b, "1").Mirroring("other")}, asks(4), []string{"a to 4", "b to 4"}},
		"one unknown weight blocks all sharers": {
			gt.Given{share(a, "1"), share(b, "half"), c}, asks(8), []string{"a: InvalidSetting statefulset/b", "c to 8"}},

		"a ratio is rounded up": {
			gt.Given{ratio(a, "0.5")}, asks(9), []string{"a to 5"}},
		"an exact product of a ratio is not rounded up": {
			gt.Given{ratio(a, "0.1"), ratio(b, "0.07")}, asks(100), []string{"a to 10", "b to 7"}},
		"a ratio of a count of zero is zero": {
			gt.Given{ratio(a, "2.5")}, asks(0), []string{"a to 0"}},
		"a ratio applies to the zone's part": {
			gt.Given{ratio(share(a, "1"), "2"), share(b, "1")}, asks(6), []string{"a to 6"}},

		"a drop to zero stops at the minimum": {
			gt.Given{bounded}, asks(0), []string{"a to 2"}},
		"a runaway count stops at the maximum": {
			gt.Given{bounded}, asks(math.MaxInt32), []string{"a to 5"}},
		"bounds come after the ratio": {
			gt.Given{ratio(bounded, "10")}, asks(1), []string{"a to 5"}},
		"a forced count overrides the bounds": {
			gt.Given{bounded.Annotate(settings.KeyForce, "0")}, asks(3), []string{"a to 0"}},
		"an unknown count does not become the minimum": {
			gt.Given{bounded}, group.Reading{}, nil},
		"bounds apply to a follower zone too": {
			gt.Given{gt.Zone("a", 9), gt.Zone("b", 3).Following("a").Annotate(settings.KeyMaxReplicas, "4")}, group.Reading{},
			[]string{"b to 4"}},
	}.run(t)
}

func TestSteps(t *testing.T) {
	limited := func(replicas int, step string) gt.ZoneBuilder {
		return mirroring("a", replicas).Annotate(settings.KeyUpStep, step).Annotate(settings.KeyDownStep, step)
	}
	two := limited(5, "2")
	scenarios{
		"an upscale is limited by a number": {
			gt.Given{two}, asks(20), []string{"a to 7"}},
		"a downscale is limited by a number": {
			gt.Given{two}, asks(0), []string{"a to 3"}},
		"a step never goes past the target": {
			gt.Given{two}, asks(4), []string{"a to 4"}},
		"a step in percent is rounded down": {
			gt.Given{limited(10, "25%")}, asks(0), []string{"a to 8"}},
		"a percentage of zero replicas is still one pod": {
			gt.Given{limited(0, "25%")}, asks(9), []string{"a to 1"}},
		"a limit on downscales does not limit upscales": {
			gt.Given{a.Annotate(settings.KeyDownStep, "1").Missing(0)}, asks(9), []string{"a to 9"}},

		"a step waits for new pods to exist": {
			gt.Given{two.Resized(7).Pod(5)}, asks(20), []string{"a: StepSettling pod/a-6"}},
		"a step waits for new pods to be Ready": {
			gt.Given{two.Pod(4, gt.Starting)}, asks(20), []string{"a: StepSettling pod/a-4"}},
		"a step waits for removed pods to be gone": {
			gt.Given{two.Resized(3).Missing(4)}, asks(0), []string{"a: StepSettling pod/a-3"}},
		"a step waits for an earlier StatefulSet's pods to be gone": {
			gt.Given{two.Resized(4).Pod(4, gt.Orphaned, gt.Terminating)}, asks(0), []string{"a: StepSettling pod/a-4"}},
		"a step does not wait for a pod that it would remove": {
			gt.Given{two.Pod(4, gt.Crashing)}, asks(0), []string{"a to 3"}},
		"a runaway upscale is undone at once": {
			gt.Given{two.Resized(90), gt.Grown("a", 5)}, asks(5), []string{"a to 5"}},
	}.run(t)
}

func TestNoShareShrinksWhenTheTotalGrows(t *testing.T) {
	for r := range gt.Seeds(t, 200) {
		weights, sum := make([]settings.Decimal, 1+r.IntN(6)), 0.0
		for i := range weights {
			weights[i] = gt.Pick(r, 1, settings.One, settings.One, 2*settings.One, 1000*settings.One,
				1+settings.Decimal(r.IntN(5_000_000)))
			sum += float64(weights[i])
		}
		first := gt.Pick(r, 0, 0, r.IntN(settings.MaxReplicas), math.MaxInt32-50)
		last := mirror.Divide(first, weights)
		for total := first + 1; total <= first+50; total++ {
			parts, given := mirror.Divide(total, weights), 0
			for i, part := range parts {
				given += part
				require.GreaterOrEqual(t, part, last[i], "%d by %v", total, weights)
				require.InDelta(t, float64(total)*float64(weights[i])/sum, part, float64(len(weights))/2,
					"%d by %v", total, weights)
				if i > 0 && weights[i] == weights[i-1] {
					require.Contains(t, []int{0, 1}, parts[i-1]-part, "of equals, the first gets the odd one")
				}
			}
			require.Equal(t, total, given)
			last = parts
		}
	}
}

func statusOf(given gt.Given, asked int) (int, bool) {
	var workloads []*workload.Workload
	for _, z := range given.Snapshot().Zones {
		workloads = append(workloads, z.Workload)
	}
	return mirror.Status(workloads, asks(asked))
}

func TestTheStatusThatIsWrittenBack(t *testing.T) {
	noWriteBack := b.Annotate(settings.KeyWriteBack, "false")
	for name, tc := range map[string]struct {
		given       gt.Given
		asked, want int
	}{
		"the largest zone counts while others lag":             {gt.Given{a, b.Resized(5)}, 2, 5},
		"only zones that write back count":                     {gt.Given{a, noWriteBack.Resized(5)}, 2, 3},
		"shares are added up":                                  {gt.Given{share(a, "1"), share(b.Resized(4), "1")}, 2, 7},
		"a ratio is undone":                                    {gt.Given{ratio(a.Resized(6), "2")}, 1, 3},
		"a zone that is too large reports more than was asked": {gt.Given{ratio(a, "0.1")}, 20, 21},
		"a zone that is too small reports less than was asked": {gt.Given{ratio(a, "0.1")}, 31, 30},
		"an empty zone reports zero":                           {gt.Given{ratio(a.Resized(0), "0.1")}, 5, 0},
	} {
		got, wanted := statusOf(tc.given, tc.asked)
		require.True(t, wanted, name)
		require.Equal(t, tc.want, got, name)
	}
	for _, given := range []gt.Given{nil, {noWriteBack}, {share(noWriteBack, "1")}} {
		_, wanted := statusOf(given, 3)
		require.False(t, wanted)
	}
}

// An autoscaler that saw any other status would keep correcting the count.
func TestZonesAtTheirTargetsReportExactlyWhatWasAsked(t *testing.T) {
	for r := range gt.Seeds(t, 300) {
		var zones []gt.ZoneBuilder
		var before, after gt.Given
		for _, name := range []string{"a", "b", "c"}[:1+r.IntN(3)] {
			z := ratio(share(mirroring(name, 0), gt.Pick(r, "", "1", "1", "2.5")),
				gt.Pick(r, "", "0.1", "0.333333", "0.7", "1.5", "3"))
			zones = append(zones, z)
			before = append(before, z)
		}
		asked := r.IntN(gt.Pick(r, 5, 500))
		o := newOperator(t, before, asks(asked))
		o.reconcile()
		for i, z := range o.in.Snapshot.Zones {
			after = append(after, zones[i].Resized(o.replicas(z)))
		}
		status, _ := statusOf(after, asked)
		require.Equal(t, asked, status)
	}
}

func TestNoStatusIsWrittenBeforeTheReferenceIsRead(t *testing.T) {
	_, wanted := mirror.Status([]*workload.Workload{a.Annotate(settings.KeyRatio, "0.25").Build().Workload},
		group.Reading{})
	require.False(t, wanted, "3 replicas stand for any count from 9 to 12")
}
