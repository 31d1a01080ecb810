package mirror_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

// observeStates observes each state of a group in turn, a minute apart, with the last at gt.Now.
func observeStates(states ...gt.Part) (snap *group.Snapshot) {
	var observations map[string]mirror.Observation
	var stored ledger.Ledger
	for i, state := range states {
		snap = gt.Given{gt.Ledger(func(l *ledger.Ledger) { *l = stored }), state}.Snapshot()
		now := gt.Ago(time.Duration(len(states)-1-i) * time.Minute)
		observed := mirror.Observe(snap, observations, now)
		if err := observed.Record(snap, now); err != nil {
			panic(err)
		}
		observations, stored = observed.Zones, snap.Ledger
	}
	return snap
}

func TestAnUnclaimedDownscaleStartsThePauseBetweenZones(t *testing.T) {
	paced := a.Paced("1h")
	claimed := gt.Recorded("a", func(r *ledger.Record) { r.LastDownscale = gt.Ago(time.Second) })
	for name, tc := range map[string]struct {
		states []gt.Part
		want   time.Time
	}{
		"the pause runs from when the downscale is observed": {
			[]gt.Part{paced, paced.Resized(2), paced.Resized(2)}, gt.Ago(time.Minute)},
		"the pause starts if only another zone sets one": {
			[]gt.Part{a, gt.Given{a.Resized(2), b.Paced("1h")}}, gt.Now},
		"no pause starts if no zone sets one": {
			[]gt.Part{a, a.Resized(2)}, time.Time{}},
		"a claimed downscale does not start the pause again": {
			[]gt.Part{paced, gt.Given{paced.Resized(2), claimed}}, gt.Ago(time.Second)},
		"a stale view of the zone starts no pause": {
			[]gt.Part{paced.Resized(5), paced}, time.Time{}},
		"a recreated StatefulSet starts no pause": {
			[]gt.Part{paced, paced.Resized(2).Recreated()}, time.Time{}},
		"removing pods that never existed starts no pause": {
			[]gt.Part{paced, paced.Resized(9), paced.Resized(9).Resized(3)}, time.Time{}},
	} {
		require.Equal(t, tc.want, observeStates(tc.states...).Ledger.Zones["a"].LastDownscale, name)
	}
}

func TestOnlyPodsOfAnObservedUpscaleSkipThePreparation(t *testing.T) {
	guarded := a.Preparing()
	grown := guarded.Resized(5).Pod(3, gt.Pending)
	leaving := func(snap *group.Snapshot) []int {
		ordinals, refusal := budget.Leaving(snap, snap.Zones[0], budget.Downscale{To: 3})
		require.Nil(t, refusal)
		return ordinals
	}
	require.Empty(t, leaving(observeStates(guarded, grown)))
	require.Equal(t, []int{3, 4}, leaving(observeStates(grown)))
	require.Equal(t, []int{3}, leaving(observeStates(guarded, grown, guarded.Resized(5).Pod(3))))
	require.Zero(t, observeStates(guarded, grown, guarded.Resized(5).Pod(3).Pod(4)).Ledger)
	require.Zero(t, observeStates(a, a.Resized(5)).Ledger, "a zone without guards costs no write")
}

func withCleanup(name string) gt.ZoneBuilder {
	return gt.Zone(name, 2).Annotate(settings.KeyAfterUpscaleURL, gt.HookURL)
}

// cleaningUp returns an operator that has observed the states.
func cleaningUp(t *testing.T, states ...gt.Part) *operator {
	t.Helper()
	o := newOperator(t, gt.Given{states[len(states)-1]}, group.Reading{})
	o.in.Snapshot = observeStates(states...)
	return o
}

func TestOlderPodsCleanUpOneAtATimeOnceTheNewOnesAreReady(t *testing.T) {
	first, second := withCleanup("a").From(5), withCleanup("b")
	o := cleaningUp(t, gt.Given{first, second}, gt.Given{first.Resized(3).Pod(7, gt.Starting), second.Resized(3)})
	o.expect(0, "a: CleaningUp statefulset/a", "b: CleaningUp statefulset/b")

	o.replace(first.Resized(3).Pod(7))
	o.replace(second.Resized(3).Pod(2))
	o.Replies["after-upscale-url a-6"] = podcall.ErrNotYet
	o.expect(0, "after-upscale-url a-5", "after-upscale-url a-6", "a: CleaningUp pod/a-6", "b: CleaningUp statefulset/b")

	o.restart()
	clear(o.Replies)
	o.expect(0, "after-upscale-url a-6", "after-upscale-url b-0", "after-upscale-url b-1")
	o.expect(time.Hour)
}

func TestNoPodMissesItsCleanupWhenTheOrdinalsMove(t *testing.T) {
	z := withCleanup("a")
	reserving := func(replicas int, reserved settings.OrdinalSet) gt.ZoneBuilder {
		return z.Resized(replicas).Reserving(reserved)
	}
	for name, tc := range map[string]struct {
		small, grown, moved gt.ZoneBuilder
		// The first pod has cleaned up when the ordinals move.
		first, second string
		want          []string
	}{
		"a lower pod is retired": {
			reserving(3, ""), reserving(4, ""), reserving(4, "").Resized(3).Reserving("0"), "0", "1", []string{"1", "2"}},
		"a lower ordinal is released": {
			reserving(3, "0"), reserving(4, "0"), reserving(4, ""), "1", "2", []string{"2", "3"}},
		"the zone grows by a lower ordinal": {
			reserving(2, "0"), reserving(3, "0"), reserving(4, ""), "1", "2", []string{"0", "1", "2", "3"}},
		"the start is raised": {
			z, z.Resized(3).Pod(2), z.Resized(3).Pod(2).From(1), "0", "1", []string{"1"}},
	} {
		t.Run(name, func(t *testing.T) {
			o := cleaningUp(t, tc.small, tc.grown)
			zone := o.in.Snapshot.Zones[0].Name
			call := "after-upscale-url " + zone + "-"
			o.Replies[call+tc.second] = podcall.ErrNotYet
			o.expect(0, call+tc.first, call+tc.second, zone+": CleaningUp pod/a-"+tc.second)

			o.replace(tc.moved)
			o.restart()
			clear(o.Replies)
			require.NoError(t, mirror.Observe(o.in.Snapshot, nil, o.in.Now).Record(o.in.Snapshot, o.in.Now))
			var calls []string
			for _, ordinal := range tc.want {
				calls = append(calls, call+ordinal)
			}
			o.expect(0, calls...)
		})
	}
}

func TestACleanupThatWasStoredWithoutItsOrdinalsGoesOn(t *testing.T) {
	o := newOperator(t, gt.Given{withCleanup("a").Resized(3).Pod(2).From(5)}, group.Reading{})
	snap := o.in.Snapshot
	snap.Ledger.Edit("a", func(rec *ledger.Record) {
		rec.Cleanup = ledger.Cleanup{Workload: snap.Zones[0].UID, Size: 3, Older: 2, Done: 1, Running: true}
	})
	require.NoError(t, mirror.Observe(snap, nil, o.in.Now).Record(snap, o.in.Now))
	o.expect(0, "after-upscale-url a-6")
}

func TestWhichPodsCleanUp(t *testing.T) {
	z := withCleanup("a")
	three := z.Resized(3).Pod(2)
	cleanupOf := func(ordinals ...string) (calls []string) {
		for _, ordinal := range ordinals {
			calls = append(calls, "after-upscale-url a-"+ordinal)
		}
		return calls
	}
	for name, tc := range map[string]struct {
		states []gt.Part
		want   []string
	}{
		"no pod cleans up when the annotation is added": {
			[]gt.Part{gt.Zone("a", 2), z}, nil},
		"no pod cleans up after a downscale": {
			[]gt.Part{three, three.Resized(2).Missing(2)}, nil},
		"no pod cleans up in a recreated StatefulSet": {
			[]gt.Part{z, z.Recreated()}, nil},
		"the older pods clean up in a larger recreated StatefulSet": {
			[]gt.Part{z, three.Recreated()}, cleanupOf("0", "1")},
		"all pods but the newest clean up after two steps": {
			[]gt.Part{z, three, three.Resized(4).Pod(3)}, cleanupOf("0", "1", "2")},
		"only the pods that a downscale leaves clean up": {
			[]gt.Part{z, three, three.Resized(1).Missing(1, 2)}, cleanupOf("0")},
		"a temporary typo in the URL loses no cleanup": {
			[]gt.Part{z, three.Annotate(settings.KeyAfterUpscaleURL, "oops"), three}, cleanupOf("0", "1")},
	} {
		t.Run(name, func(t *testing.T) { cleaningUp(t, tc.states...).expect(0, tc.want...) })
	}
}

func TestAnOrdinalThatRanInAFollowerZoneIsRememberedAfterThatZoneShrinks(t *testing.T) {
	leader, follower := a.Preparing(), gt.Zone("b", 3).Following("a")
	grown := leader.Resized(5).Pod(3, gt.Pending)
	for name, tc := range map[string]struct {
		state gt.PodState
		want  []int
	}{
		"the follower's pod ran":           {gt.Starting, []int{3}},
		"the follower's pod never started": {gt.Pending, nil},
	} {
		t.Run(name, func(t *testing.T) {
			snap := observeStates(gt.Given{leader, follower}, gt.Given{grown, follower.Resized(5).Pod(3, tc.state)},
				gt.Given{grown, follower.Resized(5).Resized(3)})
			leaving, refusal := budget.Leaving(snap, snap.Zone("a"), budget.Downscale{To: 3})
			require.Nil(t, refusal)
			require.Equal(t, tc.want, leaving)
		})
	}
}

func TestAnUnclaimedMoveOfTheFirstOrdinalStartsThePauseBetweenZones(t *testing.T) {
	paced := a.Paced("1h")
	require.Equal(t, gt.Now, observeStates(paced, paced.From(1).Resized(3)).Ledger.Zones["a"].LastDownscale)
}

func TestTheOrdinalsOfAnEarlierStatefulSetNeverCountAsNeverStarted(t *testing.T) {
	guarded := a.Preparing()
	had4 := gt.Ledger(func(l *ledger.Ledger) {
		m := guarded.Member()
		m.FormerEnd = 4
		l.PutMember(m)
	})
	snap := observeStates(gt.Given{guarded, had4}, guarded.Resized(5).Pod(3, gt.Pending))
	leaving, refusal := budget.Leaving(snap, snap.Zones[0], budget.Downscale{To: 3})
	require.Nil(t, refusal)
	require.Equal(t, []int{3}, leaving)
}
