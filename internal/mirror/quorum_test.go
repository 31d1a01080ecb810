package mirror_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestAQuorumChangesByOneVoterAtATime(t *testing.T) {
	quorum, checked := gt.RolloutGroup(gt.Quorum), gt.RolloutGroup(gt.Quorum, gt.Checks(gt.CaughtUp))
	five, none := mirroring("a", 5), group.Reading{}
	wishing := func(replicas int, count string) gt.ZoneBuilder {
		return gt.Zone("a", replicas).Annotate(settings.KeyDesired, count)
	}
	scenarios{
		"it grows by one": {gt.Given{a, quorum}, asks(7), []string{"a to 4"}},
		"a pod that is not adopted yet needs the budget too": {
			gt.Given{five.Missing(1).Pod(4, gt.Orphaned), quorum}, asks(4), []string{"a: QuorumAtRisk pod/a-1"}},
		"one of its zones grows": {gt.Given{a, b, quorum}, asks(7), []string{"a to 4"}},
		"the next waits for the last": {gt.Given{five.Pod(4, gt.Starting), quorum}, asks(7),
			[]string{"a: StepSettling pod/a-4"}},
		"the last has to catch up": {gt.Given{five, checked, gt.AllCaughtUp("a-4")}, asks(7),
			[]string{"a: StepSettling pod/a-4"}},
		"the third waits for the second": {
			gt.Given{mirroring("a", 2).Pod(1, gt.Starting), quorum}, asks(3), []string{"a: StepSettling pod/a-1"}},
		"it grows past an old pod that is down": {gt.Given{five.Pod(0, gt.NotReady), quorum}, asks(7), []string{"a to 6"}},
		"no new voter takes the majority away": {
			gt.Given{a.Pod(0, gt.NotReady), quorum}, asks(5), []string{"a: QuorumAtRisk pod/a-0"}},
		"nor does it beside a removed voter": {
			gt.Given{mirroring("a", 2), gt.Zone("b", 0), quorum, gt.RemovedVoters("b", 0)}, asks(3),
			[]string{"a: VoterRemoved pod/b-0"}},
		"from nothing all start together":       {gt.Given{mirroring("a", 0), quorum}, asks(5), []string{"a to 5"}},
		"without a majority all start together": {gt.Given{a.Missing(1, 2), quorum}, asks(5), []string{"a to 5"}},
		"pods that fail to catch up are no majority": {
			gt.Given{a, checked, gt.AllCaughtUp("a-0", "a-1")}, asks(5), []string{"a to 5"}},
		"pods that have yet to be asked may be one": {gt.Given{a, checked}, asks(5), []string{"a: StepSettling pod/a-2"}},

		"it shrinks by one": {gt.Given{five, quorum}, asks(1), []string{"a to 4"}},
		"the last removal has to be over": {gt.Given{five.Resized(4), quorum}, asks(1),
			[]string{"a: QuorumAtRisk pod/a-4"}},
		"it waits for a pod that stays": {gt.Given{five.Missing(0), quorum}, asks(3),
			[]string{"a: QuorumAtRisk pod/a-0"}},
		"it does not wait for one that leaves": {gt.Given{five.Pod(3, gt.NotReady), quorum}, asks(3), []string{"a to 4"}},
		"a pod that is already down leaves":    {gt.Given{a.Pods(gt.NotReady), quorum}, asks(1), []string{"a to 2"}},
		"removed voters keep it from losing its majority": {
			gt.Given{a, quorum, gt.RemovedVoters("a", 3, 4)}, asks(1), []string{"a: VoterRemoved pod/a-4"}},

		"a wish is a target":           {gt.Given{wishing(3, "5"), quorum}, none, []string{"a to 4"}},
		"a wish needs an own budget":   {gt.Given{wishing(3, "5")}, none, nil},
		"a reference wins over a wish": {gt.Given{a.Annotate(settings.KeyDesired, "5"), quorum}, asks(3), nil},
		"a later wish in the ledger wins": {
			gt.Given{wishing(3, "5"), quorum, gt.Edit(func(snap *group.Snapshot) {
				require.NoError(t, mirror.RecordWish(snap.Zone("a").Workload, 2)(snap, gt.Now))
			})}, none, []string{"a to 2"}},
		"under a topologyKey it grows at once":  {gt.Given{a, gt.RolloutGroup(gt.Topology)}, asks(9), []string{"a to 9"}},
		"under a topologyKey it shrinks by one": {gt.Given{five, gt.RolloutGroup(gt.Topology)}, asks(1), []string{"a to 4"}},
	}.run(t)
}

func TestARemovedPodIsAVoterUnlessTheApplicationKnowsThatItLeft(t *testing.T) {
	quorum, before := gt.RolloutGroup(gt.Quorum), gt.Zone("a", 5)
	listed := ledger.Prepared{URL: gt.HookURL, Ordinals: []int{4}}
	for name, tc := range map[string]struct {
		part gt.Part
		want []int
	}{
		"unprepared":     {gt.Given{}, []int{4}},
		"prepared":       {gt.Recorded("a", func(rec *ledger.Record) { rec.Shutdown = listed }), nil},
		"delayed":        {gt.Recorded("a", func(rec *ledger.Record) { rec.Delayed = listed }), nil},
		"decommissioned": {gt.Decommissioning("a-4"), nil},
	} {
		snap := gt.Given{before, quorum, tc.part}.Snapshot()
		ledgersync.Prune(snap, gt.Now)
		after := gt.Given{before.Resized(4).Missing(4), quorum}.Snapshot()
		after.Ledger = snap.Ledger
		ledgersync.Prune(after, gt.Now)
		ledgersync.Prune(after, gt.In(48*time.Hour))
		require.Equal(t, tc.want, after.Ledger.Zones["a"].RemovedVoters, name)
	}
}

func TestARemovedVoterCountsUntilItIsBackOrForgotten(t *testing.T) {
	forget := settings.Forget{By: "admin", At: gt.Now, Pods: []string{"a-5"}}
	zone := gt.Zone("a", 4).Annotate(settings.KeyForget, forget.String())
	o := newOperator(t, gt.Given{zone, gt.RolloutGroup(gt.Quorum), gt.RemovedVoters("a", 3, 4, 5)}, group.Reading{})
	o.reconcile()
	ledgersync.Prune(o.in.Snapshot, gt.Now)
	require.Equal(t, []int{4}, o.in.Snapshot.Ledger.Zones["a"].RemovedVoters)
}

func TestAnOldRequestForgetsNoLaterVoter(t *testing.T) {
	forget := settings.Forget{By: "admin", At: gt.Ago(time.Minute), Pods: []string{"a-4"}}
	o := newOperator(t, gt.Given{
		gt.Zone("a", 4).Annotate(settings.KeyForget, forget.String()), gt.RolloutGroup(gt.Quorum), gt.RemovedVoters("a", 4),
		gt.Recorded("a", func(rec *ledger.Record) { rec.LastDownscale = gt.Now }),
	}, group.Reading{})
	o.reconcile()
	require.Empty(t, o.in.Snapshot.Ledger.Zones["a"].ForgottenPods)
}
