package webhook

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestAWriteThatAsksAQuorumForTooMuchBecomesAWish(t *testing.T) {
	quorum, five := gt.RolloutGroup(gt.Quorum), gt.Zone("a", 5)
	wishing := plain.Annotate(settings.KeyDesired, "5")
	const annotation = `desired-replicas","value":`
	for name, tc := range map[string]struct {
		zone    gt.ZoneBuilder
		request *Request
		want    string
		wish    int
	}{
		"one more":  {plain, update(t, plain, 4), allowed, 0},
		"one fewer": {five, scale(t, "a", 5, 4), allowed, 0},
		"two more": {plain, update(t, plain, 5),
			annotation + `"5".*replicas","value":3}]: Echelon keeps a at 3`, 0},
		"two fewer by /scale": {five, scale(t, "a", 5, 3),
			`^patched \[{[^}]*replicas","value":5}]: .*one pod at a time`, 3},
		"a dry run":                        {five, with(scale(t, "a", 5, 3), dry), `^patched`, 0},
		"one fewer, too soon":              {five.Missing(0), scale(t, "a", 5, 4), `^patched.*pod a-0 is missing`, 4},
		"a start from nothing":             {gt.Zone("a", 0), scale(t, "a", 0, 3), allowed, 0},
		"a step replaces a wish":           {wishing, update(t, wishing, 4), annotation + `"4"}]: this replaces`, 0},
		"the present count cancels a wish": {wishing, scale(t, "a", 3, 3), "^allowed: this replaces", 3},
		"another edit keeps a wish":        {wishing, update(t, wishing, 3), allowed, 0},
		"a pod has to be decommissioned": {
			five.Annotate(settings.KeyDecommissionURL, gt.HookURL), scale(t, "a", 5, 4), "^patched.*work to finish", 4},
		"no-downscale":  {five.Label(settings.KeyNoDownscale, "true"), scale(t, "a", 5, 1), "^denied.*no-downscale", 0},
		"too many":      {plain, scale(t, "a", 3, 20000), "^denied.*limit", 0},
		"a stale write": {plain, scale(t, "a", 2, 5), "^denied 409", 0},
		"a zone with a reference": {
			plain.Mirroring("fleet"), scale(t, "a", 3, 5), `^patched.*is left to Echelon`, 0},
	} {
		fx := newFixture(gt.Given{tc.zone, quorum})
		require.Regexp(t, tc.want, fx.ask(t, "prepare-downscale", tc.request), name)
		require.Equal(t, tc.wish, fx.ledger().Zones["a"].Wish.Replicas, name)
	}
}

func TestAStepThatIsAdmittedSpendsTheQuorumsBudget(t *testing.T) {
	for _, to := range []int32{2, 4} {
		fx := newFixture(gt.Given{plain, gt.RolloutGroup(gt.Quorum)})
		require.Regexp(t, allowed, fx.ask(t, "prepare-downscale", scale(t, "a", 3, to)))
		require.Regexp(t, "^denied 429: .*is about to be", fx.ask(t, "pod-eviction", eviction("a-0")))
	}
}

func TestADefaultReachesTheDownscaleWebhooks(t *testing.T) {
	rules := gt.RolloutGroup("defaults: {labels: {grafana.com/no-downscale: 'true'}}")
	require.Regexp(t, "^denied.*no-downscale", newFixture(gt.Given{plain, rules}).ask(t,
		"no-downscale", update(t, plain, 2)))
}

func TestALaterWriteReplacesAWishThatIsStillInTheLedger(t *testing.T) {
	fx := newFixture(gt.Given{plain, gt.RolloutGroup(gt.Quorum)})
	require.Regexp(t, "^patched", fx.ask(t, "prepare-downscale", scale(t, "a", 3, 7)))
	require.Regexp(t, "^patched", fx.ask(t, "prepare-downscale", update(t, plain, 5)))
	require.Equal(t, 5, fx.ledger().Zones["a"].Wish.Replicas)

	fx.readErr = gt.ErrBroken
	require.Regexp(t, "^denied.*cannot be checked now", fx.ask(t, "prepare-downscale", scale(t, "a", 3, 9)))
}

func TestOnlyAWritersOwnPreconditionMakesAWishStale(t *testing.T) {
	for name, tc := range map[string]struct{ old, next, want string }{
		"the status changed during the review": {"old", "old", "^patched"},
		"the writer read an earlier version":   {"old", "older", "^denied 409"},
	} {
		request := scale(t, "a", 3, 7)
		const scaleAt = `{"metadata":{"resourceVersion":%q},"spec":{"replicas":%d}}`
		request.OldObject.Raw, request.Object.Raw = fmt.Appendf(nil, scaleAt, tc.old, 3),
			fmt.Appendf(nil, scaleAt, tc.next, 7)
		fx := newFixture(gt.Given{plain, gt.RolloutGroup(gt.Quorum)})
		require.Regexp(t, tc.want, fx.ask(t, "prepare-downscale", request), name)
	}
}
