package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"

	gt "echelon.dev/echelon/test/grouptest"
)

type listed struct {
	labels labels.Set
	// at is when the request that shows it was sent.
	at time.Time
}

// listServer has one object for each pair of a group and a tier.
type listServer struct {
	sharedLists[listed]
	takes time.Duration

	sentMu sync.Mutex
	sent   []string
}

func (s *listServer) matching(selector string) (objects []listed, err error) {
	parsed, err := labels.Parse(selector)
	for i := 0; i < 200 && err == nil; i++ {
		if set := (labels.Set{"group": fmt.Sprint("g", i/2), "tier": fmt.Sprint("t", i%2)}); parsed.Matches(set) {
			objects = append(objects, listed{set, time.Now()})
		}
	}
	return objects, err
}

func (s *listServer) ask(ctx context.Context, namespace, selector string) ([]listed, error) {
	send := func(_ context.Context, selector string) ([]listed, error) {
		s.sentMu.Lock()
		s.sent = append(s.sent, namespace+": "+selector)
		s.sentMu.Unlock()
		defer time.Sleep(s.takes)
		return s.matching(selector)
	}
	return s.list(ctx, namespace, selector, send, func(object listed) labels.Labels { return object.labels })
}

func TestGroupsOfANamespaceThatWaitTogetherShareAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &listServer{takes: 100 * time.Millisecond}
		var all sync.WaitGroup
		for i, namespace := range []string{"one", "one", "one", "two", "one"} {
			all.Go(func() {
				objects, err := s.ask(t.Context(), namespace, fmt.Sprint("group=g", i))
				assert.Len(t, objects, 2)
				assert.NoError(t, err)
			})
			synctest.Wait()
		}
		all.Wait()
		require.Equal(t, []string{"one: group=g0", "one: group=g1", "two: group=g3", "one: group in (g2,g4)"}, s.sent)
		require.Empty(t, s.queues)
	})
}

func TestASharedListShowsWhatOneOfItsOwnWouldAndIsNeverOlderThanItsCaller(t *testing.T) {
	for r := range gt.Seeds(t, 20) {
		synctest.Test(t, func(t *testing.T) {
			const callers = 200
			s := &listServer{takes: gt.Pick(r, 100*time.Millisecond, 5*time.Second)}
			var all sync.WaitGroup
			for range callers {
				selector := fmt.Sprintf(gt.Pick(r, "group=g%d", "group in (g%d,g7)", "group=g%d,tier=t0", "tier=t1,group=g%d",
					"group=g%d,tier!=t0", "group=g%d,tier", "tier=t0,group!=g%d"), r.IntN(100))
				all.Go(func() {
					asked := time.Now()
					want, _ := s.matching(selector)
					got, err := s.ask(t.Context(), "one", selector)
					assert.True(t, slices.EqualFunc(want, got, func(a, b listed) bool {
						return labels.Equals(a.labels, b.labels) && !b.at.Before(asked)
					}), selector)
					assert.NoError(t, err)
				})
				time.Sleep(gt.Pick(r, 0, 5*time.Millisecond))
			}
			all.Wait()
			require.Less(t, len(s.sent), callers*2/3)
		})
	}
}

func TestASharedListOutlastsTheCallerThatStartedItAndListsThatHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := &listServer{takes: 10 * time.Second}, time.Now()
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		for range listsAtOnce {
			go func() { _, _ = s.ask(t.Context(), "one", "group=g0") }()
		}
		synctest.Wait()
		_, err := s.ask(impatient, "one", "group=g1")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		objects, err := s.ask(t.Context(), "one", "group=g2")
		require.NoError(t, err)
		require.Len(t, objects, 2)
		require.Equal(t, began.Add(time.Second), objects[0].at)
	})
}
