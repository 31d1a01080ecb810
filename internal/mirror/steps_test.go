package mirror_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

// stepping is a zone with a delay that shrinks by one pod at a time.
func stepping(name string, replicas int) gt.ZoneBuilder {
	return mirroring(name, replicas).Delayed("10m").Annotate(settings.KeyDownStep, "1")
}

func TestWhichPodsAreToldThatTheyStayWhileAZoneShrinksInSteps(t *testing.T) {
	const delayOfA3 = "a: DownscaleDelayed pod/a-3"
	zone := stepping("a", 4)
	// An earlier, larger step has prepared a-2.
	prepared := gt.Recorded("a", func(r *ledger.Record) { r.Delayed = r.Delayed.With(gt.DelayURL, []int{2}) })
	cancelling := gt.Recorded("a", func(r *ledger.Record) {
		r.Delayed = r.Delayed.With(gt.DelayURL, []int{2})
		r.Cancelling = r.Cancelling.With("", []int{2})
	})
	scenarios{
		"a pod that leaves in a later step is not called": {
			gt.Given{zone}, asks(1), []string{"DELETE a-0", "POST a-3", delayOfA3}},
		"a pod that leaves in a later step is not called while it restarts": {
			gt.Given{zone.Pod(2, gt.NotReady)}, asks(1), []string{"DELETE a-0", "POST a-3", delayOfA3}},
		"the target is counted from the first ordinal": {
			gt.Given{zone.From(8)}, asks(1), []string{"DELETE a-8", "POST a-11", "a: DownscaleDelayed pod/a-11"}},
		"a pod that min-replicas keeps is told": {
			gt.Given{zone.Annotate(settings.KeyMinReplicas, "2")}, asks(0),
			[]string{"DELETE a-0", "DELETE a-1", "POST a-3", delayOfA3}},
		"a pod that a larger step prepared stays prepared": {
			gt.Given{zone, prepared}, asks(1), []string{"DELETE a-0", "POST a-3", delayOfA3}},
		"a prepared pod that is not Ready stays prepared, as the step does not wait for it": {
			gt.Given{zone.Pod(2, gt.NotReady), prepared}, asks(1), []string{"DELETE a-0", "POST a-3", delayOfA3}},
		"a prepared pod is put back when the target includes it": {
			gt.Given{zone, prepared}, asks(3), []string{"DELETE a-0", "DELETE a-1", "DELETE a-2", "POST a-3", delayOfA3}},
		"a cancellation that has begun is finished": {
			gt.Given{zone, cancelling}, asks(1), []string{"DELETE a-0", "DELETE a-2", "POST a-3", delayOfA3}},
		"no-downscale puts every pod back": {
			gt.Given{zone.Label(settings.KeyNoDownscale, "true"), prepared}, asks(1),
			[]string{"DELETE a-0", "DELETE a-1", "DELETE a-2", "DELETE a-3",
				"a: DownscaleForbidden " + settings.KeyNoDownscale}},
		"an invalid setting that blocks the downscale cancels nothing above the target": {
			gt.Given{mirroring("a", 4).Annotate(settings.KeyDownStep, "1").Annotate(settings.KeyDelay, "10m"), prepared},
			asks(1),
			nil},
	}.run(t)
}

// With ingest storage, a-2 and b-2 own one data partition, and a DELETE to either makes it active again.
func TestAZoneThatIsAStepBehindLeavesADrainingDataPartitionAlone(t *testing.T) {
	const delayOfA2, delayOfB3 = "a: DownscaleDelayed pod/a-2", "b: DownscaleDelayed pod/b-3"
	o := newOperator(t, gt.Given{stepping("a", 3), stepping("b", 4)}, asks(1))
	o.expect(0, "DELETE a-0", "POST a-2", "DELETE b-0", "POST b-3", delayOfA2, delayOfB3)

	o.in.Now = o.in.Now.Add(5 * time.Minute)
	o.restart()
	o.expect(0, "DELETE a-0", "POST a-2", "DELETE b-0", "POST b-3", delayOfA2, delayOfB3)

	// Each rise of the target reaches the pods that it newly keeps, whoever prepared them.
	o.read(asks(3))
	o.expect(0, "DELETE a-0", "DELETE a-1", "DELETE a-2", "DELETE b-0", "DELETE b-1", "DELETE b-2", "POST b-3", delayOfB3)
	o.read(asks(4))
	require.Contains(t, o.reconcile(), "DELETE b-3")
	require.Empty(t, o.prepared)
	require.Zero(t, o.in.Snapshot.Ledger)
}

func TestAWaitAfterTheDelayIsNotedForThoseWhoCannotAskThePods(t *testing.T) {
	shrunk := gt.Zone("b", 2).Paced("1h").Downscaled(time.Minute)
	for name, tc := range map[string]struct {
		zone    gt.ZoneBuilder
		private bool
	}{
		"a zone that has served its delay": {delayed, true},
		"a zone without a delay":           {a, false},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t, gt.Given{tc.zone, shrunk}, asks(2))
			o.prepared["a-2"] = gt.Ago(time.Hour)
			require.Contains(t, o.reconcile(), "a: PauseBetweenZones statefulset/b")
			require.Equal(t, tc.private, o.plan.Reasons[0].Private)
		})
	}
}
