package budget_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestAFutileEvictionCostsAnotherDrainOneClaim(t *testing.T) {
	for _, interval := range []time.Duration{5 * time.Second, 2 * time.Minute} {
		snap := gt.Given{a, b, gt.ZoneBudget(1)}.Snapshot()
		admit := func(name string, now time.Time) bool {
			ledgersync.Prune(snap, now)
			z, pod := snap.Find(name)
			verdict := budget.Evict(snap, z, pod, now)
			if verdict.Claim {
				budget.Claim(snap, budget.Admitted(z, pod), now)
			}
			return verdict.Refusal == nil
		}
		waited := time.Duration(0)
		for ; waited < time.Hour; waited += 5 * time.Second {
			admit("a-0", gt.In(waited)) // Kubernetes refuses it, so the pod stays.
			if waited%interval != 0 {
				continue
			}
			if admit("b-0", gt.In(waited)) {
				break
			}
			if waited > 0 {
				budget.NoteDrain(snap, budget.NodeDrain{Pod: "b-0", Since: gt.Now, Interval: interval}, gt.In(waited))
			}
		}
		require.LessOrEqual(t, waited, ledger.ClaimLifetime+2*interval, "a drain that retries every %s", interval)
	}
}

func TestAFutileEvictionGivesWayOnlyWhileSomethingElseNeedsTheBudget(t *testing.T) {
	snap := gt.Given{a, b, gt.ZoneBudget(1), gt.Futile("a-0")}.Snapshot()
	require.Equal(t, allowed, describe(evict(snap, "a-0")))

	budget.AskForRoom(snap, 0, gt.Now)
	refusal := evict(snap, "a-0").Refusal
	require.Equal(t, "GivingWay pod/a-0", gt.Brief(refusal))
	require.Equal(t, gt.In(2*time.Minute), refusal.Until)
	require.Equal(t, allowed, describe(evict(snap, "a-1")))

	asked := *snap
	budget.AskForRoom(snap, 0, gt.In(30*time.Second))
	require.True(t, snap.SameLedgers(&asked), "asking again soon costs no write")
	z, pod := snap.Find("a-0")
	require.Nil(t, budget.Evict(snap, z, pod, refusal.Until).Refusal)
}

func TestWhichDrainsMakeAFutileEvictionWait(t *testing.T) {
	claimed := gt.Claimed(ledger.Eviction, "a-0", 0)
	for name, tc := range map[string]struct {
		given gt.Given
		want  bool
	}{
		"one that waits for its claim does":           {gt.Given{a, b, claimed}, true},
		"one that is futile itself does not":          {gt.Given{a, b, claimed, gt.Futile("b-0")}, false},
		"one that waits for a long outage does not":   {gt.Given{a.Pod(1, gt.NotReadyFor(time.Hour)), b}, false},
		"one that waits for a pod that restarts does": {gt.Given{a.Pod(1, gt.Starting), b}, true},
	} {
		snap := gt.Given{gt.Futile("a-0"), tc.given, gt.ZoneBudget(1)}.Snapshot()
		budget.NoteDrain(snap, budget.NodeDrain{Pod: "b-0", Since: gt.Ago(time.Minute)}, gt.Now)
		require.Equal(t, tc.want, snap.Ledger.Futile[0].YieldsUntil.After(gt.Now), name)
	}
}

func TestADrainsReservationOutlastsItsNextAttempt(t *testing.T) {
	for interval, want := range map[time.Duration]time.Duration{
		5 * time.Second: 20 * time.Second, time.Minute: 90 * time.Second, 6 * time.Minute: 9 * time.Minute,
	} {
		snap := gt.Given{a, b.Released()}.Snapshot()
		drain := budget.NodeDrain{Pod: "a-0", Since: gt.Ago(interval), Interval: interval}
		budget.NoteDrain(snap, drain, gt.Now)
		require.Equal(t, gt.In(want), snap.Ledger.Reservation.Until)
		for attempt := gt.Now; attempt.Before(gt.In(time.Hour)); attempt = attempt.Add(interval) {
			require.Equal(t, "a-0", snap.ActiveReservation(attempt).Pod, "every %s, at %s", interval, attempt)
			budget.NoteDrain(snap, drain, attempt)
		}
	}
	snap := gt.Given{a, b.Released(), gt.Futile("a-0")}.Snapshot()
	budget.NoteDrain(snap, budget.NodeDrain{Pod: "a-0", Since: gt.Ago(time.Minute)}, gt.Now)
	require.Zero(t, snap.Ledger.Reservation, "a rollout does not wait for a futile eviction")
}

func TestADrainThatTheChecksKeepRefusingDoesNotHoldARolloutForEver(t *testing.T) {
	for held, want := range map[time.Duration]string{5*time.Minute - time.Second: "a-0", 5 * time.Minute: ""} {
		snap := gt.Given{a, b.Released()}.Snapshot()
		budget.NoteDrain(snap, budget.NodeDrain{Pod: "a-0", Since: gt.Ago(time.Hour), HeldByChecks: held}, gt.Now)
		require.Equal(t, want, snap.Ledger.Reservation.Pod, "after %s", held)
		require.Equal(t, "a-0", snap.Ledger.Drain.Pod, "the status still shows the drain")
	}
}
