package rollout_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/rollout"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestARequestKeepsToTheRolloutsLimits(t *testing.T) {
	a, b := gt.Zone("a", 3), gt.Zone("b", 3)
	for name, test := range map[string]struct {
		given                gt.Given
		asked, wave, refusal string
	}{
		"one pod restarts": {
			gt.Given{a, b}, "b-1", "b-1", ""},
		"a pod in a paused zone restarts": {
			gt.Given{a.Paused(), b}, "a-1", "a-1", ""},
		"pods restart up to max-unavailable": {
			gt.Given{a.MaxUnavailable("2"), b}, "a-0 a-1 a-2", "a-0 a-1", "ZoneRecovering pod/a-0"},
		"pods restart up to the budget": {
			gt.Given{a.MaxUnavailable("3"), b, gt.ZoneBudget(1)}, "a-0 a-1", "a-0", "BudgetExhausted pod/a-0"},
		"pods restart in one zone at a time": {
			gt.Given{a, b}, "a-0 b-0", "a-0", "OtherZoneDown pod/a-0"},
		"no pod restarts beside the operator's wave": {
			gt.Given{a, b, gt.Claimed(ledger.Restart, "b-0", time.Second)}, "a-0", "", "OtherZoneDown pod/b-0"},
		"no pod restarts before another zone's minReadySeconds": {
			gt.Given{a, b.MinReady(60).Pod(0, gt.ReadyFor(time.Second))}, "a-0", "", "OtherZoneDown pod/b-0"},
		"no pod restarts ahead of a waiting drain": {
			gt.Given{a, b, gt.Reserved(ledger.Eviction, "b", time.Second)}, "a-0", "", "GivingWay statefulset/b"},
		"a pod that is being decommissioned does not restart": {
			gt.Given{a.MaxUnavailable("3").Pod(2, gt.NotReady), b, gt.Decommissioning("a-2")}, "a-2", "",
			"Decommissioning pod/a-2"},
		"a pod that is down needs no slot": {
			gt.Given{a.Pod(1, gt.NotReady), b}, "a-0 a-1", "a-1", "ZoneRecovering pod/a-1"},
		"pods that are down are replaced up to max-unavailable": {
			gt.Given{a.Pods(gt.NotReady).MaxUnavailable("2"), b}, "a-0 a-1 a-2", "a-0 a-1", "ZoneRecovering pod/a-0"},
		"with two zones down, only unrecoverable pods restart": {
			gt.Given{a.Pod(0, gt.NotReady), b.Pod(0, gt.Pending)}, "a-0 b-0", "b-0", "OtherZoneDown pod/b-0"},
	} {
		t.Run(name, func(t *testing.T) {
			snap := test.given.Snapshot()
			var asked []*workload.Pod
			for name := range strings.FieldsSeq(test.asked) {
				_, pod := snap.Find(name)
				asked = append(asked, pod)
			}
			wave, refusal := rollout.Request(snap, asked, gt.Now)
			budget.Claim(snap, wave, gt.Now)
			var names []string
			for _, restart := range wave {
				names = append(names, restart.Pod.Name)
				require.Equal(t, group.Delete, restart.Action)
				require.Contains(t, snap.Ledger.Claims, gt.Claim(ledger.Eviction, restart.Pod.Name, 0))
			}
			require.Equal(t, test.wave, strings.Join(names, " "))
			require.Equal(t, test.refusal, gt.Brief(refusal))
		})
	}
}
