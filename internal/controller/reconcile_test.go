package controller_test

import (
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

// ask changes the count of every reference, and queues the group as the reference's watch would.
func (w *fakeWorld) ask(replicas int) {
	w.change(func() { w.asked = replicas })
	w.controller.Queue.Add(ct.Key(gt.Group))
}

func TestOrdinalsThatAppearInARelistAreNotAssumedToBeEmpty(t *testing.T) {
	zone := gt.Zone("a", 3).Preparing()
	for name, tc := range map[string]struct {
		relists int
		tracked bool
	}{
		"a watch saw the upscale":    {0, true},
		"a relist found the upscale": {1, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := startElected(t, "", []gt.ZoneBuilder{zone})
				w.change(func() { w.relists = tc.relists })
				w.Apply(zone.Resized(4).Missing(3))
				gt.Advance(time.Second)
				require.Equal(t, tc.tracked, !w.Ledger(t, ct.Key(gt.Group)).Zones["a"].Growth.IsZero())
			})
		})
	}
}

func TestWithoutItsLedgerAGroupIsScaledUpAndNoPodIsTakenDown(t *testing.T) {
	for name, tc := range map[string]struct {
		zone   gt.ZoneBuilder
		action string
		goesOn bool
	}{
		"an upscale goes on":  {gt.Zone("a", 2).Mirroring("fleet"), "scale a", true},
		"a downscale waits":   {gt.Zone("a", 4).Mirroring("fleet"), "scale a", false},
		"a preparation waits": {gt.Zone("a", 4).Mirroring("fleet").Preparing(), "prepare a-3", false},
		"a delay waits":       {gt.Zone("a", 4).Mirroring("fleet").Delayed("1h"), "delay a", false},
		"a restart waits":     {gt.Zone("a", 3).Released(), "delete a-0", false},
	} {
		for _, failure := range []string{"read ledger", "write ledger"} {
			t.Run(name+" after a failure to "+failure, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					w := newWorld(t, tc.zone)
					w.failing[failure] = gt.ErrBroken
					w.start(t)
					gt.Advance(time.Minute)
					require.Equal(t, tc.goesOn, slices.Contains(w.history(), tc.action))
					require.NotEmpty(t, w.reasons())
					require.Less(t, len(w.sent(failure)), 30, "the request is retried with a backoff")

					w.change(func() { clear(w.failing) })
					gt.Advance(time.Minute)
					require.Contains(t, w.history(), tc.action)
				})
			})
		}
	}
}

func TestARunningDownscaleIsAbortedOnlyIfItWouldRemoveTooManyPods(t *testing.T) {
	for name, tc := range map[string]struct {
		asked, replicas int
		cancelled       bool
	}{
		"the reference stays":       {3, 3, false},
		"the reference rises again": {4, 4, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, gt.Zone("a", 4).Mirroring("fleet").Preparing())
				w.slow["prepare a-3"] = 4 * time.Second
				w.start(t)
				require.Len(t, w.sent("prepare a-3"), 1)
				w.ask(tc.asked)
				gt.Advance(time.Second)
				require.Equal(t, tc.cancelled, len(w.sent("cancel a-3")) > 0, "an abort does not wait for the pod")

				gt.Advance(time.Minute)
				require.Equal(t, tc.replicas, w.Workload(gt.Namespace, "a").Replicas)
				require.Equal(t, tc.cancelled, slices.Contains(w.history(), "PreparationCancelled a"))
				require.Empty(t, w.Ledger(t, ct.Key(gt.Group)).Zones["a"].Intents)
			})
		})
	}
}

func TestAnUpscaleIsRecordedWithoutAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startElected(t, "", []gt.ZoneBuilder{gt.Zone("a", 3)})
		lists := len(w.sent("list"))
		w.Apply(gt.Zone("a", 3).Resized(4))
		gt.Advance(time.Minute)
		require.Equal(t, 4, w.Ledger(t, ct.Key(gt.Group)).Members[0].Replicas)
		require.Len(t, w.sent("list"), lists)

		t.Log("a lower count is not taken from the cache")
		w.Apply(gt.Zone("a", 3).Resized(4).Resized(2))
		gt.Advance(time.Minute)
		require.Equal(t, 2, w.Ledger(t, ct.Key(gt.Group)).Members[0].Replicas)
		require.Greater(t, len(w.sent("list")), lists)
	})
}

func TestAnUpscaleFromTheCacheNeverReplacesWhatAnotherProcessHasListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startElected(t, "", []gt.ZoneBuilder{gt.Zone("a", 3)})
		store := w.NewStore()
		read, err := store.Read(t.Context(), ledgerstore.OfGroup(ct.Key(gt.Group)))
		require.NoError(t, err)
		next, deleted := read.Ledger, gt.Zone("b", 3).Build()
		next.PutMember(ledger.Member{ZoneID: ledger.ZoneIDOf("b"), Description: ledger.DescriptionOf(deleted.Workload)})
		require.NoError(t, store.Swap(t.Context(), read, next))

		w.Apply(gt.Zone("a", 3).Resized(4))
		gt.Advance(time.Minute)
		members := w.Ledger(t, ct.Key(gt.Group)).Members
		require.Len(t, members, 2)
		require.Equal(t, 4, members[0].Replicas)
	})
}

func TestALargeGroupCollectsItsChangesAndMissesNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		large, small := gt.Zone("a", 4000).Mirroring("fleet"), gt.Zone("b", 3).InGroup("small")
		w := newWorld(t, large, small)
		w.asked = 4000
		w.start(t)
		gt.Advance(5 * time.Second)
		reconciles := func(name string) int {
			return len(slices.DeleteFunc(w.history(), func(action string) bool { return action != "follow "+name }))
		}
		largeBefore, smallBefore := reconciles(gt.Group), reconciles("small")
		for range 100 {
			w.PutPod(new(*w.Pod(gt.Namespace, "a-0")))
			w.PutPod(new(*w.Pod(gt.Namespace, "b-0")))
			gt.Advance(25 * time.Millisecond)
		}
		require.Equal(t, 3, reconciles(gt.Group)-largeBefore)
		require.Equal(t, 100, reconciles("small")-smallBefore)

		w.change(func() { w.asked = 4001 })
		w.PutPod(new(*w.Pod(gt.Namespace, "a-0")))
		gt.Advance(time.Second)
		require.Len(t, w.sent("scale a"), 1)
	})
}

func TestManyNewGroupsGetTheirLedgersAFewAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var zones []gt.ZoneBuilder
		for i := range 60 {
			name := "g" + strconv.Itoa(i)
			zones = append(zones, gt.Zone(name, 1).InGroup(name))
		}
		w := newWorld(t, append(zones, gt.Zone("a", 2).Mirroring("fleet"))...)
		w.slow["write ledger"] = 1500 * time.Millisecond
		w.start(t)
		require.Len(t, w.sent("write ledger"), 16)

		gt.Advance(6 * time.Second) // Each write that ends makes room for the next at once.
		for _, z := range zones {
			require.Len(t, w.controller.Guard.Peek(z.Build().Key()).Ledger.Members, 1)
		}
		require.Len(t, w.sent("scale a"), 1)
	})
}
