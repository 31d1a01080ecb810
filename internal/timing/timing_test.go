package timing_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/timing"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	for failures, want := range map[int]time.Duration{0: 1, 1: 1, 2: 2, 4: 8, 5: 15, 64: 15, 1 << 30: 15} {
		require.Equal(t, want*time.Second, timing.Backoff(failures, 15*time.Second), failures)
	}
}

func TestTheZeroTimeIsNever(t *testing.T) {
	require.Equal(t, gt.Now, timing.Earliest(time.Time{}, gt.Now))
	require.Equal(t, gt.Now, timing.Earliest(gt.Now, time.Time{}))
	require.Equal(t, gt.Now, timing.Earliest(gt.In(1), gt.Now))
}
