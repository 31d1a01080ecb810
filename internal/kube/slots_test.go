package kube

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSlotsBoundTheWorkThatStarts(t *testing.T) {
	for name, tt := range map[string]struct{ work, total time.Duration }{
		"quick work takes turns":                   {100 * time.Millisecond, 400 * time.Millisecond},
		"work that hangs loses its slot, and once": {time.Minute, time.Minute + 3*slotLifetime},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				slots, began := NewSlots(), time.Now()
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
		slots := NewSlots()
		for range slotCount {
			slots.Take(t.Context())
		}
		ctx, cancel := context.WithTimeout(t.Context(), slotLifetime/2)
		defer cancel()
		slots.Take(ctx)()
		require.Len(t, slots, slotCount, "it frees no slot that it never had")
	})
}
