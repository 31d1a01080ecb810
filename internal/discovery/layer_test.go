package discovery

import (
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
)

func known(replicas int) group.Reading { return group.Reading{Known: true, Replicas: replicas} }

func TestAWatchedReferenceCostsOneRequestPerChangeAndNoneAtRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		layer := s.follow(t)
		require.Equal(t, known(3), layer.Read("prod", fleetRef))

		s.change(time.Hour, func() { clear(s.requests) })
		require.Empty(t, s.requests)

		s.change(time.Hour, func() {
			s.spec = 5
			s.notify(fleetsPath, "MODIFIED")
		})
		require.Equal(t, known(5), layer.Read("prod", fleetRef))
		require.Equal(t, map[string]int{scalePath: 1}, s.requests)
		require.Equal(t, 2, s.changes)
	})
}

func TestOnlyAReadThatAWatchEventCausesMayComeFromTheAPIServersCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		layer := s.follow(t)
		require.Empty(t, s.notOlderThan)
		readsNewest := func(cause string, act func()) {
			s.change(time.Minute, func() { s.notify(fleetsPath, "MODIFIED") })
			require.Equal(t, strconv.Itoa(s.version), s.notOlderThan)
			act()
			require.Empty(t, s.notOlderThan, cause)
		}
		readsNewest("before a downscale", func() { layer.Confirm(t.Context(), "prod", fleetRef) })
		readsNewest("after a deletion", func() { s.change(time.Minute, func() { s.notify(fleetsPath, "DELETED") }) })
		readsNewest("after a relist", func() { s.change(time.Minute, func() { s.expire(fleetsPath) }) })
		readsNewest("after a read from a cache that does not catch up", func() {
			s.change(0, func() {
				s.failures[scalePath] = http.StatusGatewayTimeout
				s.notify(fleetsPath, "MODIFIED")
			})
			s.change(time.Minute, func() { clear(s.failures) })
		})
	})
}

func TestReferencesAtRestHaveNoGoroutinesAndLeaveNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		layer := s.follow(t)
		goroutines, keys := runtime.NumGoroutine(), []group.Key{groupKey}
		for i := range 500 {
			key, ref := group.Key{Namespace: "prod", Name: strconv.Itoa(i)}, fleetRef
			ref.Name, keys = key.Name, append(keys, key)
			layer.Follow(key, []settings.Ref{ref, ref, fleetRef})
		}
		s.change(time.Minute, func() {})
		last := fleetRef
		last.Name = "499"
		require.ErrorContains(t, layer.Read("prod", last).Err, "does not exist")
		require.Less(t, runtime.NumGoroutine(), goroutines+10)

		for _, key := range keys {
			layer.Follow(key, nil)
		}
		s.change(time.Second, func() {})
		require.Empty(t, layer.references)
		require.Empty(t, layer.watches)
		require.Empty(t, layer.lanes)
	})
}

func TestAChangedCountDoesNotWaitForTheStatusWritesOfOtherReferences(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		layer := s.follow(t)
		for range 20 * requestsAtOnce {
			layer.lanes[laneOf(fleetRef)].writes.Go(func() { time.Sleep(time.Second) })
		}
		layer.WriteBack("prod", fleetRef, 3, true)
		s.change(time.Second, func() {})
		s.change(time.Second, func() {
			s.spec = 5
			s.notify(fleetsPath, "MODIFIED")
		})
		require.Equal(t, known(5), layer.Read("prod", fleetRef))

		layer.WriteBack("prod", fleetRef, 5, true)
		s.change(time.Minute, func() { s.version-- })
		require.Equal(t, 5, s.status)
		require.Equal(t, 1, s.requests[statusPath], "only the latest count is written")
	})
}

func TestAStatusWriteWaitsForTheZonesOfManyOtherReferencesButNotForEver(t *testing.T) {
	for flapping, want := range map[int]time.Duration{crowd - 1: 0, crowd: maxDeferral} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer()
			layer, others := s.follow(t), slices.Repeat([]settings.Ref{fleetRef}, flapping)
			for i := range others {
				others[i].Name = fmt.Sprint("other-", i)
			}
			layer.Follow(groupKey, append(others, fleetRef))
			flap := func(count int) {
				for _, other := range others {
					layer.WriteBack("prod", other, count, true)
				}
			}
			layer.WriteBack("prod", fleetRef, 0, true)
			flap(0)
			flap(1)
			layer.WriteBack("prod", fleetRef, 3, true)
			began := time.Now()
			for count := 2; time.Since(began) < 2*maxDeferral; count++ {
				synctest.Wait()
				if s.status == 3 {
					break
				}
				flap(count)
				time.Sleep(debounce / 2)
			}
			require.WithinRange(t, time.Now(), began.Add(want), began.Add(want+debounce), "%d others flap", flapping)
		})
	}
}

func TestARelistFindsAChangeThatTheWatchMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		layer := s.follow(t)
		s.change(time.Second, func() {
			s.spec = 5
			s.expire(fleetsPath)
		})
		require.Equal(t, known(5), layer.Read("prod", fleetRef))

		t.Log("a reference that is listed at the version that was read is not read again")
		s.change(time.Minute, func() {
			s.version--
			clear(s.requests)
			s.expire(fleetsPath)
		})
		require.NotZero(t, s.requests[fleetsPath])
		require.Zero(t, s.requests[scalePath])

		t.Log("it is if the version has gone back, as after etcd was restored")
		s.change(time.Minute, func() {
			s.version, s.spec = s.version-2, 4
			s.expire(fleetsPath)
		})
		require.Equal(t, known(4), layer.Read("prod", fleetRef))
	})
}

func TestAReferenceThatCannotBeWatchedIsPolledUntilItIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		s.failures[fleetsPath] = http.StatusForbidden
		layer := s.follow(t)
		s.change(layer.Interval, func() { s.spec = 5 })
		require.Equal(t, known(5), layer.Read("prod", fleetRef))

		layer.Follow(groupKey, nil)
		s.change(time.Hour, func() { clear(s.requests) })
		require.Empty(t, s.requests)
	})
}

func TestAReferenceFollowsACRDThatComesAndGoes(t *testing.T) {
	for name, tell := range map[string]func(s *server, eventType string){
		"through the watch": func(s *server, eventType string) { s.notify(crdsPath, eventType) },
		"through a relist":  func(s *server, _ string) { s.expire(crdsPath) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newServer()
				s.installed = false
				layer := s.follow(t)
				s.change(time.Hour, func() {})
				require.ErrorContains(t, layer.Read("prod", fleetRef).Err, "install its CRD")

				s.change(3*time.Second, func() {
					s.installed = true
					tell(s, "ADDED")
				})
				require.Equal(t, known(3), layer.Read("prod", fleetRef))

				s.change(3*time.Second, func() {
					s.installed = false
					tell(s, "DELETED")
				})
				require.ErrorContains(t, layer.Read("prod", fleetRef).Err, "install its CRD")
			})
		})
	}
}

func TestAForbiddenScaleIsNotRequestedAgainUntilItIsGranted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		s.failures[scalePath] = http.StatusForbidden
		layer := s.follow(t)
		s.change(time.Minute, func() {})
		err := layer.Read("prod", fleetRef).Err
		require.ErrorIs(t, err, reason.ErrForbidden)
		require.ErrorContains(t, err, "grant it get on fleets/scale in API group example.com")
		require.Equal(t, 1, s.requests[scalePath])
		require.Equal(t, 1, s.changes, "the same error is announced once")

		s.change(kube.RecheckInterval+time.Second, func() { clear(s.failures) })
		require.Equal(t, known(3), layer.Read("prod", fleetRef))
	})
}

func TestAScaleThatCannotBeReadHasNoCountAndSaysWhy(t *testing.T) {
	const notAScale = "something other than a Scale"
	for name, tc := range map[string]struct {
		code       int
		body, says string
	}{
		"absent":         {code: http.StatusNotFound, says: "does not exist; create the Fleet"},
		"internal error": {code: http.StatusInternalServerError, says: "has no readable /scale"},
		"unavailable":    {code: http.StatusServiceUnavailable, says: "cannot be read now"},
		"another kind":   {body: `{"apiVersion": "example.com/v1", "kind": "Fleet"}`, says: notAScale},
		"mistyped":       {body: scaleWith(`"spec": {"replicas": "3"}`), says: notAScale},
		"negative":       {body: scaleWith(`"spec": {"replicas": -1}`), says: "asks for -1 replicas"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newServer()
				s.failures[scalePath], s.scaleBody = tc.code, tc.body
				reading := s.follow(t).Read("prod", fleetRef)
				require.False(t, reading.Known)
				require.ErrorContains(t, reading.Err, tc.says)
			})
		})
	}
}

func TestAScaleIsReadWhateverItsSelector(t *testing.T) {
	for _, selector := range []string{"", "name=db", "name!=db", "not a selector"} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer()
			s.scaleBody = scaleWith(`"spec": {"replicas": 3}, "status": {"selector": "` + selector + `"}`)
			layer := s.follow(t)
			found := NewInspector(layer.Discovery, layer.Permissions).Inspect(t.Context(), "prod", fleetRef)
			require.Equal(t, known(3), found.Reading, selector)
			require.Equal(t, selector, found.Selector)
		})
	}
}

func TestTheStatusIsWrittenBackOnceAFailureHasPassed(t *testing.T) {
	for code, says := range map[int]string{
		http.StatusForbidden:          "grant it patch on fleets/status",
		http.StatusServiceUnavailable: "it will be tried again",
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer()
			s.failures[statusPath] = code
			layer := s.follow(t)
			layer.WriteBack("prod", fleetRef, 2, true)
			synctest.Wait()
			require.ErrorContains(t, layer.Read("prod", fleetRef).WriteBackErr, says)

			// The change makes a new resourceVersion, so the first write after it meets a conflict.
			s.change(time.Minute, func() { clear(s.failures) })
			require.Equal(t, 2, s.status)
			require.Equal(t, known(3), layer.Read("prod", fleetRef))
		})
	}
}
