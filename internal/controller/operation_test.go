package controller

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/status"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestAnOperationIncludesTheWaitBeforeItsFirstChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var op operation
		finish := func() time.Duration {
			op.add(reason.ScaledDown, gt.Zone("a", 1).Build())
			op.observe(status.Settled, nil, time.Now())
			summary := op.summary(time.Now())
			op.reset()
			return summary.Ended.Sub(summary.Began)
		}

		op.observe(status.Scaling, nil, time.Now())
		op.add(reason.PreparationCancelled, gt.Zone("a", 1).Build())
		op.observe(status.Settled, nil, time.Now())
		time.Sleep(time.Hour)
		op.observe(status.Scaling, nil, time.Now())
		time.Sleep(45 * time.Second)
		require.Equal(t, 45*time.Second, finish(), "the downscale that was called off does not count")

		inherited := &reason.Reason{Code: reason.DownscaleDelayed, Since: time.Now().Add(-time.Hour)}
		op.observe(status.Scaling, []*reason.Reason{inherited}, time.Now())
		require.Equal(t, time.Hour, finish(), "a delay that began under another replica counts")
	})
}
