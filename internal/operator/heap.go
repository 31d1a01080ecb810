package operator

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"echelon.dev/echelon/internal/kube"
)

// By default Go lets the heap double between two collections. Most of a large heap here is groups at rest, so it gets
// less room to grow. A small heap keeps the default, under which a rollout costs the least CPU time.
const (
	leastGCPercent, usualGCPercent = 10, 100
	// The initial lists are nearly all garbage once trimmed, and would otherwise set the process's peak memory.
	startGCPercent = 40
	// heapRoom is how far the heap may grow, within those percentages.
	heapRoom = 12 << 20
)

func gcPercentFor(liveBytes uint64) int {
	percent := min(100*heapRoom/max(liveBytes, 1), usualGCPercent)
	return max(int(percent)/10*10, leastGCPercent) //nolint:gosec // it is at most 100
}

// paceCollections sets the garbage collector's percentage until the context ends, unless the user has set GOGC.
func paceCollections(ctx context.Context, synced <-chan struct{}) {
	if os.Getenv("GOGC") != "" {
		return
	}
	percent := startGCPercent
	defer debug.SetGCPercent(debug.SetGCPercent(percent))
	select {
	case <-ctx.Done():
	case <-synced:
	}
	for live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}; ctx.Err() == nil; kube.Sleep(ctx, time.Second, nil) {
		metrics.Read(live)
		if next := gcPercentFor(live[0].Value.Uint64()); next != percent {
			percent = next
			debug.SetGCPercent(percent)
		}
	}
}
