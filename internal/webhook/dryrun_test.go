package webhook

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestADryRunOfADownscaleIsRefusedOnlyIfWaitingCannotHelp(t *testing.T) {
	const warned = "^allowed: the downscale .* would have to wait: "
	justShrunk := other.Paced("1h").Downscaled(time.Until(gt.Now))
	pathless := plain.Label(settings.KeyPrepare, "true")
	for name, tc := range map[string]struct {
		zone    gt.ZoneBuilder
		others  gt.Given
		readErr error
		want    string
	}{
		"another zone is down":         {guardedZone, gt.Given{other.Missing(0)}, nil, warned + ".*b-0 is missing"},
		"another zone rolls":           {guardedZone, gt.Given{other.Released()}, nil, warned + ".*rollout"},
		"another zone has just shrunk": {guardedZone, gt.Given{justShrunk}, nil, warned},
		"the API server fails":         {guardedZone, nil, gt.ErrBroken, warned},
		"a setting is wrong":           {pathless, nil, nil, "^denied 0: .*http-path is missing"},
		"downscales are forbidden": {
			guardedZone.Label(settings.KeyNoDownscale, "true"), nil, nil, "^denied 0: .*remove the label"},
	} {
		t.Run(name, func(t *testing.T) {
			fx := newFixture(gt.Given{tc.zone, tc.others})
			fx.readErr = tc.readErr
			require.Regexp(t, tc.want, fx.ask(t, "prepare-downscale", with(update(t, tc.zone, 2), dry)))
			require.Regexp(t, "^denied", fx.ask(t, "prepare-downscale", update(t, tc.zone, 2)), "a real write")
			require.Empty(t, fx.calls)
			require.Zero(t, fx.ledger())
		})
	}
}
