package rollout_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func promoted(z gt.ZoneBuilder, at time.Time) gt.ZoneBuilder {
	return z.Annotate(settings.KeyPromote, settings.Promote{By: "admin", At: at}.String())
}

func TestAPromotionPassesTheGateAtWhichTheRolloutWaits(t *testing.T) {
	for gate, tc := range map[reason.Code]struct {
		given gt.Given
		want  string
	}{
		reason.OutsideWindow: {gt.Given{outsideWindow}, "restart a-0"},
		reason.Soaking:       {gt.Given{soaked}, "restart b-0"},
		reason.Unhealthy:     {gt.Given{queried}, "restart a-0"},
		reason.BeforeRestart: {gt.Given{withBeforeRestart.MaxUnavailable("1")}, "restart a-0"},
		reason.AfterRestart:  {gt.Given{withAfterRestart.Pod(0, gt.Updated), gt.CatchingUp("a-0")}, "restart a-1"},
	} {
		t.Run(string(gate), func(t *testing.T) {
			o := newOperator(t, gt.Given{b, tc.given})
			o.Replies = gt.Replies{
				query:                    podcall.ErrNotYet,
				"before-restart-url a-0": podcall.ErrNotYet,
				"after-restart-url a-0":  podcall.ErrNotYet,
			}
			o.reconcile()
			require.Empty(t, o.wave())

			o.replace(promoted(b, gt.Now))
			require.Subset(t, o.reconcile(), []string{"admin passed the gate " + string(gate) + " of a once", tc.want})
			record := o.in.Snapshot.Ledger.Promotion
			require.Equal(t, ledger.Promotion{By: "admin", At: gt.Now, Gate: gate, Zone: "a", Revision: record.Revision}, record)
		})
	}
}

func TestAPromotionServesOneWave(t *testing.T) {
	zone := promoted(outsideWindow, gt.Now)
	o := newOperator(t, gt.Given{zone})
	require.Contains(t, o.reconcile(), "restart a-0")
	o.replace(zone.Pod(0, gt.Updated))
	o.restart()
	o.expect(time.Second, outside)
}

func TestEachGateNeedsItsOwnPromotion(t *testing.T) {
	zone := outsideWindow.Annotate(settings.KeyHealthQuery, "up")
	o := newOperator(t, gt.Given{promoted(zone, gt.Now)})
	o.Replies[query] = podcall.ErrNotYet
	o.expect(0, query, "admin passed the gate OutsideWindow of a once", unhealthy)
	o.replace(promoted(zone, gt.In(time.Second)))
	require.Contains(t, o.reconcile(), "restart a-0")
}

func TestAPromotionDoesNotPassToTheNextRevision(t *testing.T) {
	zone := promoted(outsideWindow.Annotate(settings.KeyHealthQuery, "up"), gt.Now)
	o := newOperator(t, gt.Given{zone})
	o.Replies[query] = podcall.ErrNotYet
	o.reconcile()
	o.replace(zone.Revisions(gt.Old, "v3"))
	o.expect(time.Second, outside)
}

func TestAPromotionPassesNothingButAGate(t *testing.T) {
	o := newOperator(t, gt.Given{promoted(outsideWindow, gt.Now), gt.Zone("b", 3).Missing(0)})
	o.expect(0, "admin asked to pass a gate, and the rollout was not waiting at one", "a: OtherZoneDown pod/b-0")
	o.replace(gt.Zone("b", 3))
	o.expect(time.Second, outside)
}

func TestARequestLeftInAManifestPassesNoGate(t *testing.T) {
	scenarios{
		"an old request":            {gt.Given{promoted(outsideWindow, gt.Ago(settings.RequestLifetime))}, []string{outside}},
		"a request from the future": {gt.Given{promoted(outsideWindow, gt.In(time.Hour))}, []string{outside}},
	}.run(t)
}
