package controller_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestOnlyTheElectedReplicaScalesAndReportsAsStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, gt.Zone("a", 2).Mirroring("fleet"))
		w.slow["scale a"] = 2 * time.Second
		go w.controller.Run(t.Context())
		w.ask(3)
		gt.Advance(time.Minute)
		require.Empty(t, w.sent("scale a"))
		require.Zero(t, w.Writes())
		require.False(t, w.controller.Started())

		resign := w.elect(t)
		gt.Advance(time.Second)
		require.False(t, w.controller.Started(), "the first reconcile is still running")
		gt.Advance(2 * time.Second)
		require.True(t, w.controller.Started())
		require.Equal(t, 3, w.Workload(gt.Namespace, "a").Replicas)

		resign()
		w.ask(4)
		gt.Advance(time.Minute)
		require.False(t, w.controller.Started())
		require.Len(t, w.sent("scale a"), 1)

		w.elect(t)
		gt.Advance(3 * time.Second)
		require.Equal(t, 4, w.Workload(gt.Namespace, "a").Replicas, "a new term reconciles every group")
	})
}

func TestHowLongAHandOverWaitsForRunningWork(t *testing.T) {
	shrinking := gt.Zone("a", 4).Mirroring("fleet")
	hooked := gt.Zone("a", 3).Released().Annotate(settings.KeyBeforeRestartURL, gt.HookURL)
	for name, tc := range map[string]struct {
		zone         gt.ZoneBuilder
		action       string
		takes, waits time.Duration
		finishes     bool
	}{
		"a downscale may finish":            {shrinking, "scale a", 6 * time.Second, 5 * time.Second, true},
		"a downscale is stopped after 15 s": {shrinking, "scale a", time.Hour, 15 * time.Second, false},
		"a hook's call is stopped at once":  {hooked, "ask a", time.Hour, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, tc.zone)
				w.slow[tc.action] = tc.takes
				resign := w.start(t)
				require.NotEmpty(t, w.sent(tc.action))
				began := time.Now()
				resign()
				require.Equal(t, tc.waits, time.Since(began).Round(time.Second))
				require.Equal(t, tc.finishes, slices.Contains(w.history(), tc.action))
			})
		})
	}
}
