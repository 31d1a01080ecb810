package mirror_test

import (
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

func targetOf(zone gt.ZoneBuilder, reading group.Reading) (*group.Zone, mirror.Target) {
	snap := gt.Given{zone}.Snapshot()
	target, _ := mirror.TargetOf(snap, snap.Zones[0], reading)
	return snap.Zones[0], target
}

func write(to int, removesStartedPod bool) mirror.Write {
	return mirror.Write{Downscale: budget.Downscale{To: to}, RemovesStartedPod: removesStartedPod}
}

func TestSomeoneElsesWriteOfReplicas(t *testing.T) {
	owner := func(z gt.ZoneBuilder, value string) gt.ZoneBuilder { return z.Annotate(settings.KeyOwner, value) }
	const passes, warned, kept = "passes", "warned", "kept"
	for name, tc := range map[string]struct {
		zone       gt.ZoneBuilder
		reading    group.Reading
		to         int
		want, says string
	}{
		"any count in a zone that people scale": {
			gt.Zone("a", 3), group.Reading{}, 0, passes, ""},
		"the count that is planned": {
			owner(a, "enforce"), asks(5), 5, passes, ""},
		"a count below the target": {
			a, asks(3), 0, kept, "ReplicaTemplate/fleet asks for 3"},
		"a decrease that stays above the target": {
			a, asks(1), 2, warned, "asks for 1"},
		"a decrease to the target": {
			a, asks(2), 2, passes, ""},
		"a decrease while the target is higher": {
			a, asks(5), 2, kept, "asks for 5"},
		"an increase that stays below the target": {
			a, asks(9), 5, warned, "asks for 9"},
		"a decrease below the target, under warn": {
			owner(a, "warn"), asks(3), 0, warned, "asks for 3"},
		"a decrease with an unreadable target": {
			a, unreadable, 2, kept, "unknown"},
		"a decrease before the first reading": {
			a, group.Reading{}, 2, kept, "unknown"},
		"a decrease with a mistyped reference": {
			a.Annotate(settings.KeyMirrorKind, ""), asks(3), 2, kept, "unknown"},
		"a decrease of a follower zone without its leader zone": {
			gt.Zone("a", 3).Following("b"), group.Reading{}, 1, kept, "unknown"},
		"a decrease with a delay that has no URL": {
			a.Annotate(settings.KeyDelay, "1h"), asks(2), 2, kept, "would skip its delay"},
		"another count, under enforce": {
			owner(a, "enforce"), asks(3), 5, kept, "keeps a at 3 replicas"},
		"the count of the next step": {
			owner(a, "enforce").Annotate(settings.KeyUpStep, "2"), asks(9), 5, passes, ""},
		"a count that is more than a step away": {
			owner(a, "enforce").Annotate(settings.KeyUpStep, "2"), asks(9), 9, kept, "goes to 5"},
		"an increase with an unknown target": {
			a, unreadable, 5, passes, ""},
		"an increase with an unknown target, under enforce": {
			owner(a, "enforce"), unreadable, 5, kept, "unknown"},
		"a manifest with 0 would skip a delay": {
			delayed, asks(3), 0, kept, "would skip its delay"},
		"the planned count would skip a delay": {
			delayed, asks(2), 2, kept, "would skip its delay"},
		"a decrease would skip a delay while the target is unknown": {
			delayed, unreadable, 0, kept, "would skip its delay"},
		"a decrease would skip a delay that is mistyped": {
			a.Delayed("1 hour"), asks(3), 0, kept, "would skip its delay"},
		"a decrease would skip a delay while the reference is mistyped": {
			delayed.Annotate(settings.KeyMirrorKind, ""), asks(3), 0, kept, "would skip its delay"},
		"warn allows a decrease that skips a delay": {
			owner(delayed, "warn"), asks(3), 0, warned, "would skip its delay"},
		"an increase skips nothing": {
			delayed, asks(3), 5, warned, "asks for 3"},
		"a decrease would skip a decommission in a zone without a target": {
			withDecommission(gt.Zone("a", 3)), group.Reading{}, 2, kept, settings.KeyForce},
		"an increase in a zone with a decommission and no target": {
			withDecommission(gt.Zone("a", 3)), group.Reading{}, 5, passes, ""},
	} {
		t.Run(name, func(t *testing.T) {
			z, target := targetOf(tc.zone, tc.reading)
			decision := mirror.DecideWrite(gt.Given{tc.zone}.Snapshot(), z, target, write(tc.to, tc.to < z.Replicas), gt.Now)
			require.Equal(t, tc.want == kept, decision.Keep)
			require.Equal(t, tc.want == passes, decision.Warning == "")
			require.Contains(t, decision.Warning, tc.says)
			require.True(t, tc.want == passes || mirror.ChecksWrites(&z.Settings))
		})
	}
}

func TestRemovingPodsThatNeverStartedSkipsNoDelay(t *testing.T) {
	z, target := targetOf(delayed.Resized(9), asks(3))
	require.Zero(t, mirror.DecideWrite(gt.Given{delayed.Resized(9)}.Snapshot(), z, target, write(3, false), gt.Now))
}

func TestACompetingFieldManagerIsNamed(t *testing.T) {
	z, target := targetOf(a, asks(5))
	z.ScaledBy = "helm"
	contested := mirror.Contested(z, 5, target)
	require.ErrorContains(t, contested, `"helm" set spec.replicas from 5 to 3`)
	require.True(t, contested.Advisory)
	require.Nil(t, mirror.Contested(z, 3, target), "nothing was changed")
	require.Nil(t, mirror.Contested(z, 5, mirror.Target{Known: true, Replicas: 3}), "it agrees with the plan")
	require.Nil(t, mirror.Contested(z, 5, mirror.Target{}), "there is no plan")
	z.ScaledBy = workload.FieldManager
	require.Nil(t, mirror.Contested(z, 5, target))
}

func TestThePlannedCountIsKeptOutWhileEchelonItselfWouldWait(t *testing.T) {
	for says, tc := range map[string]struct {
		zone, other gt.ZoneBuilder
		to          int
	}{
		"keeps the other zones waiting": {
			a.Paced("12h"), b.Downscaled(time.Hour), 2},
		"pod a-3 is being removed": {
			a.Annotate(settings.KeyDownStep, "1").Pod(3, gt.Terminating), b, 2},
		"pod a-0 is not Ready": {
			a.Annotate(settings.KeyUpStep, "1").Pod(0, gt.NotReady), b, 4},
		"of the leader b": {
			gt.Zone("a", 3).Following("b").Annotate(settings.KeyAwaitLeader, "true"), b.Resized(4), 4},
	} {
		snap := gt.Given{tc.zone.Annotate(settings.KeyOwner, "enforce"), tc.other}.Snapshot()
		target, _ := mirror.TargetOf(snap, snap.Zones[0], asks(tc.to))
		decision := mirror.DecideWrite(snap, snap.Zones[0], target, write(tc.to, tc.to < 3), gt.Now)
		require.True(t, decision.Keep, says)
		require.Contains(t, decision.Warning, says)
	}
}

func TestSomeoneElsesMoveOfTheFirstOrdinal(t *testing.T) {
	for name, tc := range map[string]struct {
		zone         gt.ZoneBuilder
		move         budget.Downscale
		kept, warned bool
	}{
		"a move up at the target count is kept out": {
			a.From(5), budget.Downscale{To: 3, Move: workload.Move{Shift: 1}}, true, true},
		"a move down at the target count is kept out": {
			a.From(5), budget.Downscale{To: 3, Move: workload.Move{Shift: -1}}, true, true},
		"a move that removes no pod is warned of": {
			a.From(5), budget.Downscale{To: 4, Move: workload.Move{Shift: -1}}, false, true},
		"a move under warn is warned of": {
			a.Annotate(settings.KeyOwner, "warn"), budget.Downscale{To: 3, Move: workload.Move{Shift: 1}}, false, true},
		"a move that skips a decommission is kept out": {
			withDecommission(gt.Zone("a", 3)), budget.Downscale{To: 3, Move: workload.Move{Shift: 1}}, true, true},
		"a move in a zone that people scale passes": {
			gt.Zone("a", 3), budget.Downscale{To: 3, Move: workload.Move{Shift: 1}}, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			z, target := targetOf(tc.zone, asks(3))
			removes := len(z.PodsRemovedBy(tc.move.Kept(z))) > 0
			decision := mirror.DecideWrite(gt.Given{tc.zone}.Snapshot(), z, target,
				mirror.Write{Downscale: tc.move, RemovesStartedPod: removes}, gt.Now)
			require.Equal(t, tc.kept, decision.Keep)
			require.Equal(t, tc.warned, decision.Warning != "")
		})
	}
}
