package kube

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

const slotCount = 32

func TestSlotsBoundTheWorkThatStarts(t *testing.T) {
	for name, tt := range map[string]struct{ work, total time.Duration }{
		"quick work takes turns":                   {100 * time.Millisecond, 400 * time.Millisecond},
		"work that hangs loses its slot, and once": {time.Minute, time.Minute + 3*slotLifetime},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				slots, began := NewSlots(slotCount), time.Now()
				var started atomic.Int32
				var all sync.WaitGroup
				for range 4 * slotCount {
					all.Go(func() {
						defer slots.Take(t.Context())()
						started.Add(1)
						time.Sleep(tt.work)
					})
				}
				synctest.Wait()
				require.EqualValues(t, slotCount, started.Load())
				all.Wait()
				require.Equal(t, tt.total, time.Since(began))
				require.Empty(t, slots)
			})
		})
	}
}

func TestTheWaitForASlotEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewSlots(slotCount)
		for range slotCount {
			slots.Take(t.Context())
		}
		ctx, cancel := context.WithTimeout(t.Context(), slotLifetime/2)
		defer cancel()
		slots.Take(ctx)()
		require.Len(t, slots, slotCount, "it frees no slot that it never had")
	})
}

func TestAPoolStartsItsWorkInOrderAndHoldsNoGoroutineForWhatWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const jobs, takes = 1000, 10 * time.Millisecond
		pool, began, before := NewPool(2), time.Now(), runtime.NumGoroutine()
		started := make([]time.Duration, jobs)
		var all sync.WaitGroup
		all.Add(jobs)
		for i := range jobs {
			pool.Go(func() {
				defer all.Done()
				started[i] = time.Since(began)
				time.Sleep(takes)
			})
		}
		synctest.Wait()
		require.Less(t, runtime.NumGoroutine(), before+10)
		all.Wait()
		for i, at := range started {
			require.Equal(t, time.Duration(i/2)*takes, at)
		}
	})
}
