package rollout_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestARolloutLeavesRoomForADrainOnce(t *testing.T) {
	drain := gt.Reserved(ledger.Eviction, "b", time.Minute)
	o := newOperator(t, gt.Given{a.Pod(0, gt.Updated, gt.ReadyFor(0)), b, drain})
	o.expect(0, "a: GivingWay statefulset/b")
	require.Equal(t, gt.In(budget.DrainReservation), o.wake)
	o.expect(budget.DrainReservation, "restart a-1")
	require.Zero(t, o.in.Snapshot.Ledger.Reservation)

	o = newOperator(t, gt.Given{a.Pod(0, gt.ReadyFor(0)).Pod(2, gt.Crashing), b, drain})
	o.expect(0, "restart a-2")
	require.Equal(t, ledger.Eviction, o.in.Snapshot.Ledger.Reservation.For,
		"replacing a pod that is down keeps the reservation")
}

func TestWhenARolloutReservesTheNextDisruption(t *testing.T) {
	other := gt.Zone("b", 3)
	evicted := gt.Claimed(ledger.Eviction, "b-0", time.Second)
	for name, tc := range map[string]struct {
		given    gt.Given
		reserves bool
	}{
		"an eviction overtook the rollout": {
			gt.Given{a, other, evicted}, true},
		"a downscale overtook the rollout": {
			gt.Given{a, other, gt.Intended("b", 3, 2, time.Second)}, true},
		"a new pod shows that something overtook the rollout": {
			gt.Given{a, other.Pod(0, gt.Replaced, gt.Starting)}, true},
		"the eviction was there before the rollout waited": {
			gt.Given{a, other, gt.Claimed(ledger.Eviction, "b-0", 40*time.Second)}, false},
		"the rollout waits for its own pod": {
			gt.Given{a.Pod(0, gt.Updated, gt.Starting), other}, false},
		"a zone is down for a long time anyway": {
			gt.Given{a, other.Pod(1, gt.NotReady), evicted}, false},
		"the rollout is outside its window": {
			gt.Given{a.Annotate(settings.KeyWindow, "00:00-01:00"), other, gt.Claimed(ledger.Eviction, "a-0", time.Second)},
			false},
		"a drain has the reservation": {
			gt.Given{a, other, evicted, gt.Reserved(ledger.Eviction, "b", time.Second)}, false},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t, tc.given)
			o.in.WaitingSince, o.in.LastZone = gt.Ago(30*time.Second), "a"
			o.reconcile()
			require.Empty(t, o.wave())
			require.Equal(t, tc.reserves, o.in.Snapshot.ActiveReservation(gt.Now).For == ledger.Restart)
		})
	}
}

func TestAReservationEndsWhenItIsUsedOrNoLongerNeeded(t *testing.T) {
	for _, zone := range []gt.ZoneBuilder{a, a.Paused(), gt.Zone("a", 3), a.Annotate(settings.KeyWindow, "00:00-01:00")} {
		o := newOperator(t, gt.Given{zone, gt.Reserved(ledger.Restart, "a", time.Minute)})
		actions := o.reconcile()
		require.Zero(t, o.in.Snapshot.Ledger.Reservation, actions)
	}
}
