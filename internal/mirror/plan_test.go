package mirror_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

var unreadable = group.Reading{Err: errors.New("does not exist")}

const reference = "ReplicaTemplate/fleet"

func TestMirroring(t *testing.T) {
	scenarios{
		"a zone at its target is left alone": {
			gt.Given{a, b}, asks(3), nil},
		"all zones grow together": {
			gt.Given{a.Paced("1h"), b.Paced("1h").Downscaled(0)}, asks(5), []string{"a to 5", "b to 5"}},
		"all zones shrink together without a pause between zones": {
			gt.Given{a, b}, asks(1), []string{"a to 1", "b to 1"}},
		"a reference may ask for zero replicas": {
			gt.Given{a}, asks(0), []string{"a to 0"}},
		"no group is needed": {
			gt.Given{a.Ungrouped()}, asks(4), []string{"a to 4"}},
		"a zone that people scale is left alone": {
			gt.Given{gt.Zone("a", 3)}, asks(5), nil},
		"a zone that is being deleted is left alone": {
			gt.Given{a.Deleting()}, asks(5), nil},
		"a reference not yet read is not zero": {
			gt.Given{a}, group.Reading{}, nil},
		"a reference that cannot be read is not zero": {
			gt.Given{a}, unreadable, []string{"a: ReferenceUnreadable " + reference}},
		"an invalid setting blocks only its own zone": {
			gt.Given{a.Delayed("soon"), b}, asks(5), []string{"b to 5"}},
		"an absurd count is not mirrored": {
			gt.Given{a}, asks(1 << 30), []string{"a: TooManyReplicas " + reference}},
		"a failed write-back blocks nothing": {
			gt.Given{a}, group.Reading{Known: true, Replicas: 4, WriteBackErr: gt.ErrBroken},
			[]string{"a to 4", "a: WriteBackFailed " + reference}},
		"no-downscale applies without a webhook": {
			gt.Given{a.Label(settings.KeyNoDownscale, "true")}, asks(2),
			[]string{"a: DownscaleForbidden " + settings.KeyNoDownscale}},
		"a corrupt ledger lets zones grow": {
			gt.Given{a, gt.Corrupt}, asks(4), []string{"a to 4"}},
		"a corrupt ledger lets no zone shrink": {
			gt.Given{a, gt.Corrupt}, asks(2), []string{"a: LedgerUnusable ledger"}},
		"a forced count overrides the reference": {
			gt.Given{a.Annotate(settings.KeyForce, "1"), b}, asks(5), []string{"a to 1", "b to 5"}},
		"a forced count applies while the reference cannot be read": {
			gt.Given{a.Annotate(settings.KeyForce, "5")}, unreadable, []string{"a to 5", "a: ReferenceUnreadable " + reference}},
		"with a pause between zones, one zone shrinks at a time": {
			gt.Given{a.Paced("1h"), b.Paced("1h")}, asks(2), []string{"a to 2", "b: OtherZoneScalingDown statefulset/a"}},
		"the next zone waits for the pause between zones": {
			gt.Given{mirroring("a", 2).Paced("1h").Downscaled(time.Minute), b}, asks(2),
			[]string{"b: PauseBetweenZones statefulset/a"}},
		"a forced count waits for the pause between zones": {
			gt.Given{a.Paced("1h").Downscaled(time.Minute), b.Annotate(settings.KeyForce, "2")}, asks(3),
			[]string{"b: PauseBetweenZones statefulset/a"}},
		"a guarded zone waits for the others to be fully available": {
			gt.Given{a.Preparing(), b.Preparing().Missing(0)}, asks(2), []string{"a: OtherZoneDown pod/b-0", "b to 2"}},
		"pods that never started leave first and at once": {
			gt.Given{a.Preparing().Resized(50).Pod(3).Pod(4, gt.Pending), gt.Zone("b", 3).Missing(0), gt.Grown("a", 3)},
			asks(2), []string{"a to 4"}},
	}.run(t)
}

func TestFollowing(t *testing.T) {
	leader, follower := gt.Zone("a", 5), gt.Zone("b", 3).Following("a")
	awaiting, small := follower.Annotate(settings.KeyAwaitLeader, "true"), gt.Zone("a", 2)
	invalid := func(zone, leader string) string {
		return zone + ": InvalidSetting " + settings.KeyLeader + "=" + leader
	}
	none := group.Reading{}
	scenarios{
		"a follower zone grows in one step": {
			gt.Given{leader.Missing(4), follower}, none, []string{"b to 5"}},
		"a follower zone follows only the leader zone's spec": {
			gt.Given{a, follower}, asks(5), []string{"a to 5"}},
		"a chain moves link by link": {
			gt.Given{leader, follower, gt.Zone("c", 1).Following("b")}, none, []string{"b to 5", "c to 3"}},
		"a follower zone can wait for the leader zone's pods": {
			gt.Given{leader.Missing(4), awaiting}, none, []string{"b: LeaderNotReady statefulset/a"}},
		"a waiting follower zone grows once the leader zone's pods are Ready": {
			gt.Given{leader, awaiting}, none, []string{"b to 5"}},
		"a follower zone shrinks without waiting for the leader zone's pods": {
			gt.Given{small.Missing(0), awaiting}, none, []string{"b to 2"}},
		"a follower zone waits for its own pause between zones": {
			gt.Given{small.Downscaled(59 * time.Minute), follower.Paced("1h")}, none,
			[]string{"b: PauseBetweenZones statefulset/a"}},
		"a follower zone shrinks when the pause between zones is over": {
			gt.Given{small.Downscaled(61 * time.Minute), follower.Paced("1h")}, none, []string{"b to 2"}},
		"a forced count skips the pause between zones": {
			gt.Given{small.Downscaled(0), follower.Paced("1h").Annotate(settings.KeyForce, "1")}, none, []string{"b to 1"}},
		"a forced count skips the wait for the leader zone": {
			gt.Given{leader.Missing(4), awaiting.Annotate(settings.KeyForce, "4")}, none, []string{"b to 4"}},
		"a forced count needs no leader zone": {
			gt.Given{follower.Annotate(settings.KeyForce, "4")}, none, []string{"b to 4", invalid("b", "a")}},
		"a delay does not apply to a follower zone": {
			gt.Given{small, follower.Delayed("1h")}, none, []string{"b to 2"}},
		"an unknown leader zone is not zero": {
			gt.Given{follower, gt.Zone("c", 3)}, none, []string{invalid("b", "a")}},
		"a leader zone has to be in the same group": {
			gt.Given{follower.Ungrouped(), leader}, none, []string{invalid("b", "a")}},
		"a zone cannot lead itself": {
			gt.Given{leader.Following("a")}, none, []string{invalid("a", "a")}},
		"a cycle stops its own members": {
			gt.Given{leader.Following("b"), follower, gt.Zone("c", 1).Following("b")}, none,
			[]string{invalid("a", "b"), invalid("b", "a"), "c to 3"}},
		"a zone with both a leader zone and a reference is not scaled": {
			gt.Given{leader, b.Following("a")}, asks(9), nil},
	}.run(t)
}

func TestAWaitSaysWhatIsWantedAndWakesWhenItEnds(t *testing.T) {
	o := newOperator(t, gt.Given{
		a.Annotate(settings.KeyMinReplicas, "2"),
		gt.Zone("b", 3).Paced("1h").Downscaled(time.Minute),
	}, asks(0))
	o.reconcile()
	require.ErrorContains(t, o.plan.Reasons[0],
		"staying at 3 replicas while echelon.dev/min-replicas (ReplicaTemplate/fleet is 0) asks for 2: b was scaled down at")
	require.Equal(t, gt.In(59*time.Minute), o.plan.Calls.Wake)
}

func TestNoWriteFollowsOneThatIsUnderWayOrHasJustFailed(t *testing.T) {
	o := newOperator(t, gt.Given{a, b, c.Paced("1h")}, asks(2))
	o.reconcile() // An attempt follows a plan.
	o.in.Attempts["a"] = mirror.Attempt{RetryAt: gt.In(time.Second)}
	o.in.Attempts["b"] = mirror.Attempt{Running: true, To: 2}
	o.expect(0, "c: OtherZoneScalingDown statefulset/b")
	require.Equal(t, gt.In(time.Second), o.plan.Calls.Wake)
}

func TestADownscaleIsDroppedIfItsInputsChangeBeforeTheWrite(t *testing.T) {
	zone := a.Delayed("1m").Annotate(settings.KeyDownStep, "1")
	o := newOperator(t, gt.Given{zone}, asks(1))
	o.prepared["a-2"] = gt.Ago(time.Hour)
	require.Contains(t, o.reconcile(), "a to 2")
	removal := o.plan.Downscales[0]
	for name, tc := range map[string]struct {
		zone    gt.ZoneBuilder
		leaving []int
		reading group.Reading
		valid   bool
	}{
		"nothing changed":                  {zone, []int{2}, asks(1), true},
		"the reference fell further":       {zone, []int{2}, asks(0), true},
		"the reference rose again":         {zone, []int{2}, asks(3), false},
		"the reference cannot be read":     {zone, []int{2}, unreadable, false},
		"the zone was resized":             {zone.Resized(4), []int{2}, asks(1), false},
		"the delay was lengthened":         {zone.Delayed("2h"), []int{2}, asks(1), false},
		"the pod was replaced":             {zone.Pod(2, gt.Replaced), []int{2}, asks(1), false},
		"a pod that stays went down":       {zone.Pod(0, gt.NotReady), []int{2}, asks(1), false},
		"a pod would leave without a wait": {zone, []int{1, 2}, asks(1), false},
	} {
		snap := gt.Given{tc.zone}.Snapshot()
		snap.Ledger = o.in.Snapshot.Ledger
		require.Equal(t, tc.valid, removal.StillValid(snap, snap.Zones[0], tc.leaving, tc.reading, o.in.Now), name)
	}

	o.read(asks(3))
	o.Replies["DELETE a-2"] = gt.ErrHangs
	o.reconcile()
	require.False(t, removal.StillValid(o.in.Snapshot, o.in.Snapshot.Zones[0], []int{2}, asks(1), o.in.Now),
		"the pod is being put back in service")
}

func TestAZoneMovesTowardsItsTargetOrSaysWhyNot(t *testing.T) {
	for r := range gt.Seeds(t, 300) {
		var given gt.Given
		for _, name := range []string{"a", "b", "c"} {
			z := mirroring(name, r.IntN(6)).From(gt.Pick(r, 0, 8)).Troubled(r, 15)
			for range r.IntN(4) {
				z = gt.Pick(r, z.Delayed("1m"), z.Preparing(), z.Paced("1h"), z.Downscaled(time.Minute), z.Released(),
					z.Annotate(settings.KeyDownStep, "2"),
					z.Annotate(settings.KeyUpStep, "50%"), z.Annotate(settings.KeyMinReplicas, "2"),
					z.Annotate(settings.KeyShare, "1"), z.Annotate(settings.KeyDecommissionURL, gt.HookURL))
			}
			given = append(given, z)
		}
		o := newOperator(t, given, asks(r.IntN(8)))
		for _, after := range []time.Duration{0, 2 * time.Minute} {
			o.in.Now = o.in.Now.Add(after)
			actions := fmt.Sprint(o.reconcile())
			for _, z := range o.in.Snapshot.Zones {
				wanted, _ := mirror.TargetOf(o.in.Snapshot, z, o.in.Readings[z.Name])
				target, to := wanted.Replicas, o.replicas(z)
				explained := slices.ContainsFunc(o.plan.Reasons, func(why *reason.Reason) bool { return why.Zone == z.Name })
				require.True(t, min(z.Replicas, target) <= to && to <= max(z.Replicas, target), actions)
				require.True(t, to != z.Replicas || target == z.Replicas || explained, actions)
				for ordinal := z.Start + to; z.Delay > 0 && ordinal < z.End(); ordinal++ {
					require.WithinRange(t, o.prepared[z.PodName(ordinal)], gt.Now, o.in.Now.Add(-z.Delay), actions)
				}
			}
		}
	}
}

func TestALimitedStepWaitsForMinReadySecondsOnlyToShrink(t *testing.T) {
	justReady := a.MinReady(60).Pod(0, gt.ReadyFor(time.Second)).
		Annotate(settings.KeyDownStep, "1").Annotate(settings.KeyUpStep, "1")
	scenarios{
		"a step down waits": {gt.Given{justReady}, asks(1), []string{"a: StepSettling pod/a-0"}},
		"a step up goes":    {gt.Given{justReady}, asks(9), []string{"a to 4"}},
	}.run(t)
}

func TestScalingBesideADepartedZoneOrUnderAHold(t *testing.T) {
	hold := gt.Held(reason.LedgerRebuilt, time.Minute)
	scenarios{
		"a zone grows beside a deleted zone": {
			gt.Given{a.Preparing(), b.Vanished(0)}, asks(4), []string{"a to 4"}},
		"a guarded zone waits for a deleted zone": {
			gt.Given{a.Preparing(), b.Vanished(0)}, asks(2), []string{"a: ZoneAbsent pod/b-0"}},
		"a follower of a deleted zone keeps its size": {
			gt.Given{gt.Zone("a", 5).Following("b"), b.Vanished(0)}, asks(2),
			[]string{"a: InvalidSetting " + settings.KeyLeader + "=b"}},
		"a zone grows under a hold": {
			gt.Given{a, hold}, asks(4), []string{"a to 4"}},
		"a zone does not shrink under a hold": {
			gt.Given{a, hold}, asks(2), []string{"a: LedgerRebuilt ledger"}},
	}.run(t)
}

func TestOnlyAZoneWithAKnownLowerTargetIsShrinking(t *testing.T) {
	snap := gt.Given{a, b, c, mirroring("d", 3)}.Snapshot()
	readings := map[string]group.Reading{"a": asks(0), "b": asks(3), "c": unreadable, "d": asks(4)}
	require.Equal(t, map[string]int{"a": 0}, mirror.DownscaleTargets(snap, readings))
}
