package budget_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestWhenAZoneMayShrink(t *testing.T) {
	guarded, hourly := a.Preparing(), b.Paced("1h")
	tracked := func(entry group.Tracked) gt.Part {
		return gt.Edit(func(snap *group.Snapshot) { snap.Tracker = map[string]group.Tracked{"b": entry} })
	}
	const (
		pause   = "PauseBetweenZones statefulset/b"
		unknown = "InvalidSetting statefulset/b"
		busy    = "OtherZoneScalingDown statefulset/b"
	)
	// Each row has the answer to a person's downscale, and the answer to Echelon's own.
	for name, tc := range map[string]struct {
		given           gt.Given
		person, echelon string
	}{
		"all is well": {gt.Given{guarded, b}, "", ""},
		"no-downscale is on": {
			gt.Given{a.Label(settings.KeyNoDownscale, "true")},
			"DownscaleForbidden " + settings.KeyNoDownscale,
			"DownscaleForbidden " + settings.KeyNoDownscale,
		},
		"no-downscale is misspelt": {
			gt.Given{a.Label(settings.KeyNoDownscale, "True")},
			"InvalidSetting " + settings.KeyNoDownscale + "=True",
			"InvalidSetting " + settings.KeyNoDownscale + "=True",
		},
		"the pods cannot be called": {
			gt.Given{guarded.Annotate(settings.KeyPreparePort, "")},
			"InvalidSetting " + settings.KeyPreparePort + "=",
			"InvalidSetting " + settings.KeyPreparePort + "=",
		},
		"the ledger is corrupt": {gt.Given{guarded, gt.Corrupt}, "LedgerUnusable ledger", "LedgerUnusable ledger"},
		"too many pods would leave": {
			gt.Given{guarded.Resized(20_000)}, "TooManyReplicas spec.replicas", "TooManyReplicas spec.replicas",
		},
		"an earlier downscale is being cancelled": {
			gt.Given{guarded, gt.Recorded("a", func(rec *ledger.Record) { rec.CancellingUntil = gt.In(1) })},
			"CancellationRunning statefulset/a",
			"CancellationRunning statefulset/a",
		},

		"another zone shrank within its pause": {
			gt.Given{guarded, hourly.Downscaled(59 * time.Minute)}, pause, pause,
		},
		"another zone's pause is over":                  {gt.Given{guarded, hourly.Downscaled(61 * time.Minute)}, "", ""},
		"without prepare-downscale only Echelon pauses": {gt.Given{a, hourly.Downscaled(0)}, "", pause},
		"only Echelon also applies the zone's own pause": {
			gt.Given{guarded.Paced("2h"), hourly.Downscaled(90 * time.Minute)}, "", pause,
		},
		"a zone does not wait for itself": {gt.Given{guarded.Paced("1h").Downscaled(0), hourly}, "", ""},
		"no zone has a pause":             {gt.Given{guarded, b.Downscaled(0)}, "", ""},
		"only the tracker knows of another zone's downscale": {
			gt.Given{guarded, hourly, tracked(group.Tracked{At: gt.Now})}, pause, pause,
		},
		"only the ledger knows of another zone's downscale": {
			gt.Given{guarded, hourly, gt.Recorded("b", func(rec *ledger.Record) { rec.LastDownscale = gt.Now })}, pause, pause,
		},
		"another zone's last-downscale is invalid": {
			gt.Given{guarded, b.Annotate(settings.KeyLastDownscale, "noon")}, unknown, unknown,
		},
		"another zone's tracker entry is invalid": {
			gt.Given{guarded, hourly, tracked(group.Tracked{Err: errors.New("no JSON")})}, unknown, unknown,
		},
		"another zone's pause is invalid": {
			gt.Given{guarded, b.Paced("long").Downscaled(1000 * time.Hour)}, unknown, unknown,
		},
		"an invalid pause is ignored if the zone never shrank": {gt.Given{guarded, b.Paced("long")}, "", ""},
		"another zone is shrinking now":                        {gt.Given{guarded, b, gt.Intended("b", 3, 2, 0)}, busy, busy},
		"a zone without labels ignores another's downscale":    {gt.Given{a, b, gt.Intended("b", 3, 2, 0)}, "", ""},

		"a follower zone uses its own pause": {
			gt.Given{a.Following("b").Paced("5s"), hourly.Downscaled(time.Minute)}, "", "",
		},
		"a follower with prepare-downscale uses the other zone's pause": {
			gt.Given{guarded.Following("b").Paced("5s"), hourly.Downscaled(time.Minute)}, pause, pause,
		},
		"a follower without a pause uses the other zone's": {
			gt.Given{a.Following("b"), hourly.Downscaled(time.Minute)}, "", pause,
		},
		"a follower needs a pause after a published downscale": {
			gt.Given{a.Following("b"), b.Downscaled(time.Hour)}, "", unknown,
		},
		"a follower with a forced count needs no pause": {
			gt.Given{a.Following("b").Annotate(settings.KeyForce, "1"), b.Downscaled(0)}, "", "",
		},
		"a follower's pause may be zero": {gt.Given{a.Following("b").Paced("0s"), b.Downscaled(0)}, "", ""},

		"another zone is down": {gt.Given{guarded, b.Missing(1)}, "OtherZoneDown pod/b-1", "OtherZoneDown pod/b-1"},
		"another zone has a claimed pod": {
			gt.Given{guarded, b, gt.Claimed(ledger.Restart, "b-1", 0)}, "OtherZoneDown pod/b-1", "OtherZoneDown pod/b-1",
		},
		"a zone under the same budget is down": {
			gt.Given{guarded, foreign.Missing(1), gt.ZoneBudget(1)}, "OtherZoneDown pod/x-1", "OtherZoneDown pod/x-1",
		},
		"another zone has yet to roll": {
			gt.Given{guarded, b.Released()}, "OtherZoneRolling statefulset/b", "OtherZoneRolling statefulset/b",
		},
		"another zone has yet to roll only a last copy": {
			gt.Given{guarded, gt.Zone("b", 4).Released().Annotate(settings.KeyPartition, "3"), gt.PartitionBudget(1)}, "", "",
		},
		"another zone has yet to roll more than a last copy": {
			gt.Given{guarded, gt.Zone("b", 4).Released(), gt.PartitionBudget(1)},
			"OtherZoneRolling statefulset/b", "OtherZoneRolling statefulset/b",
		},
		"another zone is outdated only in its rollout partition": {
			gt.Given{guarded, b.Released().Annotate(settings.KeyPartition, "100%")}, "", "",
		},
		"the zone itself is down and rolls":  {gt.Given{guarded.Released().Missing(0), b}, "", ""},
		"an unguarded zone looks at no pods": {gt.Given{a, b.Released().Missing(1)}, "", ""},
		"a rollout has a reservation": {
			gt.Given{guarded, b, gt.Reserved(ledger.Restart, "a", time.Minute)},
			"GivingWay statefulset/a",
			"GivingWay statefulset/a",
		},
		"the write was claimed before a rollout's reservation": {
			gt.Given{guarded, b, gt.Intended("a", 3, 1, 0), gt.Reserved(ledger.Restart, "a", time.Minute)}, "", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			for paced, want := range map[bool]string{false: tc.person, true: tc.echelon} {
				snap := tc.given.Snapshot()
				leaving, refusal := budget.MayScaleDown(snap, snap.Zone("a"), budget.Downscale{To: 1, ObeysZonePause: paced},
					gt.Now)
				require.Equal(t, want, gt.Brief(refusal), "paced: %t", paced)
				if want == "" {
					require.Equal(t, []int{1, 2}, leaving)
				}
			}
		})
	}
}

func TestThePauseSaysWhenItEnds(t *testing.T) {
	snap := gt.Given{a.Preparing(), b.Paced("1h").Downscaled(20 * time.Minute)}.Snapshot()
	_, refusal := budget.MayScaleDown(snap, snap.Zone("a"), budget.Downscale{To: 2}, gt.Now)
	require.Equal(t, gt.In(40*time.Minute), refusal.Until)
	require.Contains(t, refusal.Message, "2026-03-04T12:40:00Z")
}

func TestPodsThatNeverStartedWaitForNoZoneAndMakeNoneWait(t *testing.T) {
	runaway := a.Preparing().Paced("1h").Resized(50).Pod(3, gt.Pending)
	snap := gt.Given{runaway, b.Paced("1h").Downscaled(0).Missing(0), gt.Grown("a", 3)}.Snapshot()
	z := snap.Zone("a")
	leaving, refusal := budget.MayScaleDown(snap, z, budget.Downscale{To: 3}, gt.Now)
	require.Nil(t, refusal)
	require.Empty(t, leaving)
	_, refusal = budget.MayScaleDown(snap, z, budget.Downscale{To: 2}, gt.Now)
	require.NotNil(t, refusal)

	budget.RecordIntent(snap, "undo", z, budget.Downscale{To: 3}, leaving, gt.Now)
	snap.Zones[0] = runaway.Resized(3).Missing(3).Build()
	ledgersync.Prune(snap, gt.Now)
	require.Zero(t, snap.Ledger.Zones["a"].LastDownscale)
}

func TestAnIntentCoversItsPodsUntilItIsAbandoned(t *testing.T) {
	snap := gt.Given{a.Preparing().From(10), b, foreign, gt.ZoneBudget(3), gt.Shared(func(*ledger.Ledger) {})}.Snapshot()
	z := snap.Zone("a")
	require.Equal(t, []string{"zpdb1"}, snap.Spanning())
	for range 2 {
		budget.RecordIntent(snap, "one", z, budget.Downscale{To: 1}, []int{11, 12}, gt.Now)
	}
	budget.RecordIntent(snap, "two", z, budget.Downscale{To: 2}, []int{12}, gt.Now)
	require.Len(t, snap.Ledger.Zones["a"].Intents, 2, "a webhook call that repeats claims once")
	require.Zero(t, budget.PreparedWithoutIntent(snap, z))
	require.Equal(t, "OtherZoneDown pod/a-11", gt.Brief(evict(snap, "b-0").Refusal))

	otherGroup := gt.Given{foreign, a.From(10), gt.ZoneBudget(3)}.Snapshot()
	otherGroup.Shared = snap.Shared
	require.Equal(t, "OtherZoneDown pod/a-11", gt.Brief(evict(otherGroup, "x-0").Refusal))

	snap.Ledger.Edit("a", func(r *ledger.Record) { r.DropIntent("one") })
	require.Equal(t, ledger.Prepared{URL: "http://pod:8080/prepare", Ordinals: []int{11}},
		budget.PreparedWithoutIntent(snap, z))
	snap.Ledger.Edit("a", func(r *ledger.Record) { r.DropIntent("two") })
	require.Equal(t, []int{11, 12}, budget.PreparedWithoutIntent(snap, z).Ordinals)
	require.Equal(t, []int{11}, budget.PreparedWithoutIntent(snap, a.From(10).Resized(2).Build()).Ordinals,
		"a pod that is on its way out is not called back")
}
