package operator

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALargeHeapGetsLessRoomToGrow(t *testing.T) {
	for liveMiB, percent := range map[uint64]int{0: 100, 12: 100, 24: 50, 27: 40, 60: 20, 4000: 10} {
		require.Equal(t, percent, gcPercentFor(liveMiB<<20), "%d MiB", liveMiB)
	}
}
