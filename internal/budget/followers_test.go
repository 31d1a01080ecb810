package budget_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestWhichPodsOfOtherZonesHoldUpADownscaleByHand(t *testing.T) {
	leader, follower := a.Preparing(), b.Following("a").Pod(2, gt.NotReady)
	forgotten := gt.Recorded("b", func(rec *ledger.Record) {
		rec.ForgottenPods = map[int]ledger.Forgotten{1: {By: "admin", At: gt.Now}}
	})
	for name, tc := range map[string]struct {
		given gt.Given
		waits bool
	}{
		"a follower's pod that will leave":         {gt.Given{leader, follower}, false},
		"a pod of a follower that may not go down": {gt.Given{leader, follower.Label(settings.KeyNoDownscale, "true")}, true},
		"a pod that a follower's minimum keeps":    {gt.Given{leader, follower.Annotate(settings.KeyMinReplicas, "3")}, true},
		"a pod that the minimum of its leader keeps": {gt.Given{
			leader, b.Following("a").Annotate(settings.KeyMinReplicas, "3"), c.Following("b").Pod(2, gt.NotReady),
		}, true},
		"a missing pod":                  {gt.Given{leader, b.Missing(1)}, true},
		"a missing pod that is given up": {gt.Given{leader, b.Missing(1), forgotten}, false},
	} {
		t.Run(name, func(t *testing.T) {
			snap := tc.given.Snapshot()
			_, refusal := budget.MayScaleDown(snap, snap.Zone("a"), budget.Downscale{To: 2}, gt.Now)
			require.Equal(t, tc.waits, refusal != nil, "%v", refusal)
		})
	}
}
