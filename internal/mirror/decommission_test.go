package mirror_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func withDecommission(z gt.ZoneBuilder) gt.ZoneBuilder {
	return z.Annotate(settings.KeyDecommissionURL, gt.HookURL)
}

const (
	decommissionCall = "decommission-url a-2"
	cancelCall       = "cancel " + decommissionCall
	decommissionWait = "a: Decommissioning pod/a-2"
	cancelWait       = "a: CancellationRunning pod/a-2"
)

// decommissioning returns an operator for which a-2 is being decommissioned.
func decommissioning(t *testing.T) *operator {
	t.Helper()
	o := newOperator(t, gt.Given{withDecommission(a)}, asks(1))
	o.Replies[decommissionCall] = podcall.ErrNotYet
	o.expect(0, decommissionCall, decommissionWait)
	return o
}

func TestTheFirstReconcileOfADecommission(t *testing.T) {
	scenarios{
		"only one pod of one zone is decommissioned": {
			gt.Given{withDecommission(a), withDecommission(b)}, asks(1),
			[]string{decommissionCall, "a to 2", "b: OtherZoneScalingDown pod/a-2"}},
		"no decommission begins while another zone is down": {
			gt.Given{withDecommission(a), gt.Zone("b", 3).Missing(0)}, asks(1), []string{"a: OtherZoneDown pod/b-0"}},
		"a pod that never started needs no decommission": {
			gt.Given{withDecommission(a).Resized(9), gt.Grown("a", 3)}, asks(3), []string{"a to 3"}},
		"a forced count starts a decommission": {
			gt.Given{withDecommission(gt.Zone("a", 3)).Annotate(settings.KeyForce, "1")}, group.Reading{},
			[]string{decommissionCall, "a to 2"}},
		"the delay comes before the decommission": {
			gt.Given{withDecommission(delayed)}, asks(2), []string{"DELETE a-0", "DELETE a-1", "POST a-2", waiting}},
		"an unreadable reference cancels no decommission": {
			gt.Given{withDecommission(a), gt.Decommissioning("a-2")}, unreadable,
			[]string{"a: ReferenceUnreadable " + reference}},
		"no cancellation is sent while the removal may still be applied": {
			gt.Given{withDecommission(a), gt.Decommissioning("a-2"), gt.Intended("a", 3, 2, 0)}, asks(3), []string{cancelWait}},
		"a pod that is leaving is not taken back": {
			gt.Given{withDecommission(a).Resized(2), gt.Decommissioning("a-2")}, asks(3), []string{decommissionWait}},
	}.run(t)
}

func TestPodsAreDecommissionedOneAfterTheOther(t *testing.T) {
	o := decommissioning(t)
	began := o.in.Now
	o.restart()
	o.expect(3*time.Hour, decommissionCall, decommissionWait)
	require.Equal(t, began, o.plan.Reasons[0].Since)

	o.Replies[decommissionCall] = gt.ErrBroken
	o.expect(time.Minute, decommissionCall, "a: HookFailed pod/a-2")
	clear(o.Replies)
	o.expect(time.Minute, decommissionCall, "a to 2")

	o.replace(withDecommission(a).Resized(2).Pod(2, gt.Terminating))
	o.expect(time.Second, decommissionWait)
	o.replace(withDecommission(a).Resized(2).Missing(2))
	o.expect(time.Second, "decommission-url a-1", "a to 1")
}

func TestACancelledDecommissionCountsUntilThePodAgrees(t *testing.T) {
	o := decommissioning(t)
	o.read(asks(3))
	o.Replies[cancelCall] = podcall.ErrNotYet
	o.expect(0, cancelCall, cancelWait)
	o.Replies[cancelCall] = gt.ErrBroken
	o.expect(time.Minute, cancelCall, "a: CancelFailed pod/a-2")
	require.Equal(t, "a-2", o.in.Snapshot.Ledger.Decommission.Pod)
	clear(o.Replies)
	o.expect(time.Minute, cancelCall)
	require.Zero(t, o.in.Snapshot.Ledger.Decommission)
}

func TestRemovingTheAnnotationEndsADecommissionThatThePodWillNotCancel(t *testing.T) {
	o := decommissioning(t)
	o.read(asks(3))
	o.replace(a)
	o.Replies[cancelCall] = podcall.ErrReplied
	o.expect(0, cancelCall)
	require.Zero(t, o.in.Snapshot.Ledger.Decommission)
}

func TestRemovingTheAnnotationEndsADecommissionOnceThePodHasLongBeenOutOfReach(t *testing.T) {
	o := decommissioning(t)
	o.read(asks(3))
	o.replace(a)
	o.Replies[cancelCall] = gt.ErrBroken
	o.expect(0, cancelCall, "a: CancelFailed pod/a-2")
	for range 14 {
		o.expect(time.Minute, cancelCall, "a: CancelFailed pod/a-2")
	}
	o.expect(time.Minute, cancelCall)
	require.Zero(t, o.in.Snapshot.Ledger.Decommission)
}

func TestAYesFromBeforeACancellationRemovesNoPod(t *testing.T) {
	o := newOperator(t, gt.Given{withDecommission(a)}, asks(2))
	o.expect(0, decommissionCall, "a to 2")
	removal, z := o.plan.Downscales[0], o.in.Snapshot.Zones[0]
	require.True(t, removal.StillValid(o.in.Snapshot, z, []int{2}, asks(2), o.in.Now))

	o.Replies[cancelCall], o.Replies[decommissionCall] = podcall.ErrNotYet, podcall.ErrNotYet
	o.read(asks(3))
	o.expect(0, cancelCall, cancelWait)
	require.False(t, removal.StillValid(o.in.Snapshot, z, []int{2}, asks(2), o.in.Now))
	o.read(asks(2))
	o.expect(0, decommissionCall, decommissionWait)
	require.False(t, removal.StillValid(o.in.Snapshot, z, []int{2}, asks(2), o.in.Now))
}

func TestNoYesCountsWhileACallFromAnotherProcessIsInFlight(t *testing.T) {
	justResumed := gt.Ledger(func(l *ledger.Ledger) { l.Decommission.Since, l.CancelledAt = gt.Now, gt.Now })
	o := newOperator(t, gt.Given{withDecommission(a), gt.Decommissioning("a-2"), justResumed}, asks(2))
	o.expect(0, decommissionCall, decommissionWait)
	require.Equal(t, o.in.Now.Add(ledger.ClaimLifetime), o.plan.Calls.Wake)
	o.expect(ledger.ClaimLifetime, decommissionCall, "a to 2")
}

// planOnce makes a first plan, in which zone a's reference asks for that count.
func planOnce(snap *group.Snapshot, replicas int, now time.Time) mirror.Plan {
	return mirror.Next(mirror.Input{Snapshot: snap, Readings: map[string]group.Reading{"a": asks(replicas)}, Now: now})
}

func TestADecommissionBeginsOnlyIfTheClusterStillAgrees(t *testing.T) {
	zone := withDecommission(a)
	change := planOnce(gt.Given{zone, b}.Snapshot(), 2, gt.Now).Decommissions[0]
	require.Equal(t, mirror.Begin, change.Kind)
	record := func(replicas int, given ...gt.Part) error {
		change.Reading = asks(replicas)
		return change.Record(gt.Given(given).Snapshot(), gt.Now)
	}
	require.NoError(t, record(2, zone, b))
	require.Error(t, record(3, zone, b), "the reference rose")
	require.Error(t, record(2, zone.Resized(4), b), "the zone grew")
	require.Error(t, record(2, zone, b.Missing(0)), "another zone went down")
	require.Error(t, record(2, zone, b, gt.Decommissioning("b-2")), "another replica was first")
}

func TestAnEditedURLIsInTheLedgerBeforeItIsCalled(t *testing.T) {
	const edited = "http://pod/edited"
	zone := withDecommission(a)
	former := zone.Build().DecommissionURL
	o := newOperator(t, gt.Given{zone}, asks(2))
	o.reconcile()
	o.replace(zone.Annotate(settings.KeyDecommissionURL, edited))
	snap, now := o.in.Snapshot, o.in.Now
	plan := planOnce(snap, 2, now)
	require.Empty(t, plan.Calls.Due)
	require.NoError(t, plan.Decommissions[0].Record(snap, now))

	o.replace(a)
	require.NoError(t, planOnce(snap, 3, now).Decommissions[0].Record(snap, now))
	call := planOnce(snap, 3, now).Calls.Due[0]
	require.Equal(t, []string{edited, former}, []string{call.URL, call.Former})
}

func TestRemovingTheURLRemovesNoPodUntilItIsBackInService(t *testing.T) {
	o := decommissioning(t)
	o.replace(a)
	o.Replies[cancelCall] = podcall.ErrNotYet
	require.NotContains(t, o.reconcile(), "a to 1")
	require.Equal(t, "a-2", o.in.Snapshot.Ledger.Decommission.Pod)

	clear(o.Replies)
	o.expect(time.Minute, cancelCall, "a to 1")
}

func TestARebuiltDecommissionResumesOnceTheHoldIsOver(t *testing.T) {
	zone := withDecommission(a).RecordedIn(gt.Group, workload.Progress{Sequence: 2, Decommission: "a-2"})
	o := newOperator(t, gt.Given{zone}, asks(2))
	ledgersync.Recover(o.in.Snapshot, nil, o.in.Now)
	o.Replies[decommissionCall] = podcall.ErrNotYet
	o.expect(0, "a: LedgerRebuilt ledger")

	o.in.Now = o.in.Now.Add(ledger.ClaimLifetime)
	o.replace(zone)
	o.expect(0, decommissionCall, decommissionWait)
}

func TestNoCallIsMadeOnADecommissionWhoseZoneHasLeft(t *testing.T) {
	o := decommissioning(t)
	require.True(t, o.plan.SameDecommission(o.in.Snapshot.Ledger))
	member := a.Member()
	member.Absence = ledger.Relabelled
	o.in.Snapshot.Ledger.PutMember(member)
	require.False(t, o.plan.SameDecommission(o.in.Snapshot.Ledger))
}

func TestTheBeginningOfADecommissionHasItsPeersVerified(t *testing.T) {
	snap := gt.Given{withDecommission(a), b}.Snapshot()
	change := planOnce(snap, 2, gt.Now).Decommissions[0]
	change.Reading = asks(2)
	require.NoError(t, change.Record(snap, gt.Now))
	require.Equal(t, snap.Zone("a").Pods[2:], snap.TakingDown)
}

func TestRemovingTheURLRemovesNoPodThatHasNotAnsweredItsDELETE(t *testing.T) {
	o := decommissioning(t)
	o.replace(a)
	o.Replies[cancelCall] = podcall.ErrNoAnswer
	require.NotContains(t, o.reconcile(), "a to 1")
	require.Equal(t, "a-2", o.in.Snapshot.Ledger.Decommission.Pod)
}
