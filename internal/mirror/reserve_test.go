package mirror_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

var (
	// variant has the pods a-0, a-2 and a-3.
	variant     = a.Reserving("1")
	variantName = gt.VariantZone("a")
)

func goesTo(ordinals string) string { return variantName + " to " + ordinals }

func delayedOn(pod string) string { return variantName + ": DownscaleDelayed pod/" + pod }

func TestTheFirstReconcileOfAZoneWithReservedOrdinals(t *testing.T) {
	withDelay := variant.Delayed("10m")
	scenarios{
		"a downscale prepares the highest members": {
			gt.Given{withDelay}, asks(1), []string{"DELETE a-0", "POST a-2", "POST a-3", delayedOn("a-3")}},
		"a member is replaced at the same count": {
			gt.Given{variant.Retiring("1-2")}, asks(3), []string{goesTo("[0 3 4]")}},
		"a member leaves without a successor if the target is lower": {
			gt.Given{variant.Retiring("1-2")}, asks(1), []string{goesTo("[0 3]")}},
		"the successor is not one that is to be reserved": {
			gt.Given{variant.Retiring("1-2,4-9")}, asks(3), []string{goesTo("[0 3 10]")}},
		"a returning ordinal is the successor": {
			gt.Given{variant.Retiring("2")}, asks(3), []string{goesTo("[0 1 3]")}},
		"a returning ordinal takes the place of the highest": {
			gt.Given{withDelay.Retiring("")}, asks(3), []string{"DELETE a-0", "DELETE a-2", "POST a-3", delayedOn("a-3")}},
		"it returns beside the others if the target is higher": {
			gt.Given{variant.Retiring("")}, asks(5), []string{goesTo("[0 1 2 3 4]")}},
		"only the chosen member is prepared": {
			gt.Given{withDelay.Retiring("0-1")}, asks(3), []string{"DELETE a-2", "DELETE a-3", "POST a-0", delayedOn("a-0")}},
		"an upscale does not wait for it": {
			gt.Given{withDelay.Retiring("0-1,4")}, asks(4),
			[]string{"DELETE a-2", "DELETE a-3", goesTo("[0 2 3 5]")}},
		"the chosen member is decommissioned": {
			gt.Given{withDecommission(variant).Retiring("0-1")}, asks(3),
			[]string{"decommission-url " + variantName + "-0", goesTo("[2 3 4]")}},
		"ordinals above the members are reserved at once": {
			gt.Given{variant.Retiring("1,4-2147483647")}, asks(3), []string{goesTo("[0 2 3]")}},
		"no-downscale keeps the member": {
			gt.Given{variant.Retiring("1-2").Label(settings.KeyNoDownscale, "true")}, asks(3),
			[]string{variantName + ": DownscaleForbidden " + settings.KeyNoDownscale}},
		"it waits for another zone's pod": {
			gt.Given{variant.Preparing().Retiring("1-2"), b.Missing(0)}, asks(3),
			[]string{variantName + ": OtherZoneDown pod/b-0"}},
		"a malformed annotation changes nothing": {
			gt.Given{variant.Annotate(settings.KeyDesiredReserved, "3-2")}, asks(3), nil},
	}.run(t)
}

func TestAChosenMemberLeavesAfterItsDelay(t *testing.T) {
	o := newOperator(t, gt.Given{variant.Delayed("10m").Retiring("1-2")}, asks(3))
	o.expect(0, "DELETE a-0", "DELETE a-3", "POST a-2", delayedOn("a-2"))
	o.expect(10*time.Minute, delayedOn("a-2"))
	o.expect(time.Second, "POST a-2", goesTo("[0 3 4]"))
}

func TestRemovingTheAnnotationPutsTheChosenMemberBackInService(t *testing.T) {
	zone := variant.Delayed("10m")
	o := newOperator(t, gt.Given{zone.Retiring("1-2")}, asks(3))
	o.expect(0, "DELETE a-0", "DELETE a-3", "POST a-2", delayedOn("a-2"))
	o.in.Now = o.in.Now.Add(time.Minute)
	o.replace(zone)
	require.Contains(t, o.reconcile(), "DELETE a-2")
	require.Empty(t, o.prepared)
	require.Empty(t, o.plan.Downscales)
}

func TestSomeoneElsesEditOfTheReservedOrdinals(t *testing.T) {
	for name, tc := range map[string]struct {
		zone     gt.ZoneBuilder
		to       int
		reserved settings.OrdinalSet
		// wish is empty if the write passes.
		wish, says string
	}{
		"a member is replaced":           {variant, 3, "1-2", "", ""},
		"it would skip the delay":        {variant.Delayed("10m"), 3, "1-2", "1-2", "removing it cancels the change"},
		"it would skip the decommission": {withDecommission(variant), 3, "", "none", "one pod at a time"},
		"it removes no pod":              {variant.Delayed("10m"), 3, "1,7", "", ""},
		"it goes below the target":       {variant, 2, "1-2", "1-2", "the count of 2 is not taken"},
	} {
		t.Run(name, func(t *testing.T) {
			snap := gt.Given{tc.zone}.Snapshot()
			z := snap.Zones[0]
			target, _ := mirror.TargetOf(snap, z, asks(3))
			edit := budget.Downscale{To: tc.to, Move: workload.Move{Reserves: true, Reserved: tc.reserved}}
			decision := mirror.DecideWrite(snap, z, target,
				mirror.Write{Downscale: edit, RemovesStartedPod: z.LosesPodsTo(edit.Kept(z))}, gt.Now)
			require.Equal(t, tc.wish, decision.ReserveWish)
			require.Equal(t, tc.wish != "", decision.Keep)
			require.Contains(t, decision.Warning, tc.says)
		})
	}
}

// podsOnlyIn names the pods that one set of ordinals asks for, and another does not.
func podsOnlyIn(z *group.Zone, some, other workload.Ordinals) (pods []string) {
	for ordinal := range some.All {
		if !other.Wants(ordinal) {
			pods = append(pods, z.PodName(ordinal))
		}
	}
	return pods
}

func TestAZoneReachesAnyReservedOrdinalsAndLosesOnlyPodsThatServedTheirDelay(t *testing.T) {
	const delay = 10 * time.Minute
	for r := range gt.Seeds(t, 150) {
		final := workload.Ordinals{Replicas: r.IntN(6), Reserved: gt.AnyOrdinals(r)}
		zone := gt.Pick(r, a, withDecommission(a), a.Preparing(), a.Annotate(settings.KeyDownStep, "1"),
			a.Annotate(settings.KeyUpStep, "1")).Delayed(delay.String()).Retiring(final.Reserved)
		zone = zone.Resized(r.IntN(6)).Reserving(gt.AnyOrdinals(r))
		o := newOperator(t, gt.Given{zone}, asks(final.Replicas))
		snap, first := o.in.Snapshot, zone.Build()
		var removed []string
		for rounds := 0; snap.Zones[0].Ordinals != final; rounds++ {
			z, actions := snap.Zones[0], o.reconcile()
			require.Less(t, rounds, 100, "from %v to %v, stuck at %v: %v", first.Ordinals, final, z.Ordinals, actions)
			require.Subset(t, podsOnlyIn(z, first.Ordinals, final), slices.Collect(maps.Keys(o.prepared)))
			for _, step := range o.plan.Downscales {
				leaving, refusal := budget.MayScaleDown(snap, z, step.Downscale(), o.in.Now)
				require.Nil(t, refusal)
				require.True(t, step.StillValid(snap, z, leaving, asks(final.Replicas), o.in.Now), "the guard would refuse")
			}
			next := o.ordinals(z)
			for _, pod := range podsOnlyIn(z, z.Ordinals, next) {
				require.Contains(t, o.prepared, pod)
				require.GreaterOrEqual(t, o.in.Now.Sub(o.prepared[pod]), delay, pod)
				delete(o.prepared, pod)
				removed = append(removed, pod)
			}
			o.in.Now = o.in.Now.Add(3 * time.Minute)
			if next != z.Ordinals {
				zone = zone.Resized(next.Replicas).Reserving(next.Reserved)
				o.replace(zone)
			}
		}
		require.ElementsMatch(t, podsOnlyIn(first, first.Ordinals, final), removed)
	}
}
