package controller_test

import (
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/controller"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
	"echelon.dev/echelon/test/project"
	"echelon.dev/echelon/test/surface"
)

// sent returns when each attempt of an action was made.
func (w *fakeWorld) sent(action string) []time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.attempts[action]
}

func secondsBetween(times []time.Time) (gaps []int) {
	for i := 1; i < len(times); i++ {
		gaps = append(gaps, int(times[i].Sub(times[i-1]).Round(time.Second).Seconds()))
	}
	return gaps
}

func TestAFailedReconcileBacksOffUntilOneSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, gt.Zone("a", 3))
		w.failing["read ledger"] = gt.ErrBroken
		w.start(t)
		gt.Advance(50 * time.Second)
		require.Equal(t, []int{1, 2, 4, 8, 16}, secondsBetween(w.sent("read ledger")))
		require.Equal(t, []string{"6"},
			gt.Series(t, w.registry, `rollout_operator_group_reconciles_failed_total{rollout_group="db"}`))
		require.Equal(t, 6, w.controller.Queue.NumRequeues(ct.Key(gt.Group)))

		w.change(func() { clear(w.failing) })
		gt.Advance(30 * time.Second)
		require.Zero(t, w.controller.Queue.NumRequeues(ct.Key(gt.Group)), "the next failure waits for a second again")
	})
}

func TestTheBackoffOfAGroupIsAtMost30Seconds(t *testing.T) {
	backoff := controller.NewBackoff()
	for range 100 {
		backoff.When(ct.Key("db"))
	}
	require.Equal(t, 30*time.Second, backoff.When(ct.Key("db")))
	require.Equal(t, time.Second, backoff.When(ct.Key("cache")))
}

func TestTheQueueReportsItsWorkAsMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewRegistry()
		queue := controller.NewQueue(registry)
		defer queue.ShutDown()
		expect := func(want map[string]string) {
			for name, value := range want {
				require.Equal(t, []string{value}, gt.Series(t, registry, "workqueue_"+name+`{name="groups"}`), name)
			}
		}
		for _, name := range []string{"db", "cache", "db"} {
			queue.Add(ct.Key(name))
		}
		expect(map[string]string{"depth": "2", "adds_total": "2"})

		gt.Advance(2 * time.Second)
		key, _ := queue.Get()
		gt.Advance(3 * time.Second)
		expect(map[string]string{
			"depth": "1", "queue_duration_seconds_sum": "2",
			"unfinished_work_seconds": "3", "longest_running_processor_seconds": "3",
		})

		queue.AddRateLimited(key)
		queue.Done(key)
		expect(map[string]string{"work_duration_seconds_sum": "3", "retries_total": "1"})
	})
}

func TestTheQueuesMetricsStayAndAreDocumented(t *testing.T) {
	manual, err := os.ReadFile(project.Path("docs", "monitoring.md"))
	require.NoError(t, err)
	registry := prometheus.NewRegistry()
	defer controller.NewQueue(registry).ShutDown()
	families, err := registry.Gather()
	require.NoError(t, err)
	var names []string
	for _, family := range families {
		name, kind := family.GetName(), strings.ToLower(family.GetType().String())
		require.Contains(t, string(manual), "| `"+name+"` | "+kind+" |")
		names = append(names, name+" "+kind)
		for _, label := range family.GetMetric()[0].GetLabel() {
			names = append(names, name+"{"+label.GetName()+"}")
		}
	}
	surface.Pin(t, "queue-metrics", names)
}
