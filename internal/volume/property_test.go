package volume_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/volume"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

// history is a group whose claims are to go from 1Gi to 2Gi, with a driver that takes its time.
type history struct {
	volume.Input
	random *rand.Rand
	// offline means that a file system grows only under a new pod. The claim named broken never grows.
	offline  bool
	broken   string
	restarts map[string]int
}

func newHistory(r *rand.Rand) *history {
	var given gt.Given
	var volumes claims
	for _, name := range []string{"a", "b", "c"}[:1+r.IntN(3)] {
		replicas := 1 + r.IntN(4)
		given = append(given, recreating(asking(name, replicas)))
		for ordinal := range replicas + r.IntN(3) {
			volumes = append(volumes, small(fmt.Sprintf("%s-%d", name, ordinal)))
		}
	}
	r.Shuffle(len(volumes), func(i, j int) { volumes[i], volumes[j] = volumes[j], volumes[i] })
	return &history{
		Input: input(given, volumes), random: r, restarts: map[string]int{},
		offline: r.IntN(2) == 0, broken: gt.Pick(r, "", "", volumes[0].Name),
	}
}

func zoneOf(v *workload.Volume) string { return strings.Split(v.Name, "-")[1] }

func (h *history) podOf(v *workload.Volume) *workload.Pod {
	_, pod := h.Snapshot.Find(strings.TrimPrefix(v.Name, "data-"))
	return pod
}

func untouched(v *workload.Volume) bool { return v.Requested.Text == "1Gi" }

func (h *history) finished(v *workload.Volume) bool {
	return v.Capacity.Text == "2Gi" || (!v.AwaitsNodeSince.IsZero() && h.podOf(v) == nil)
}

func (h *history) checkOrder(t *testing.T, plan volume.Plan) {
	t.Helper()
	for _, growth := range plan.Grow {
		require.Greater(t, growth.To.Bytes, growth.Volume.Requested.Bytes)
		require.Equal(t, plan.Zone.Name, zoneOf(growth.Volume))
		proven, begun := false, false
		for _, v := range h.Volumes {
			require.Empty(t, v.Failure, "nothing grows after a failure")
			require.True(t, zoneOf(v) >= plan.Zone.Name || h.finished(v), "%s is of an earlier zone", v.Name)
			if zoneOf(v) == plan.Zone.Name {
				proven, begun = proven || h.finished(v), begun || !untouched(v)
			}
		}
		require.True(t, proven || (!begun && len(plan.Grow) == 1 && h.podOf(growth.Volume) != nil), "one claim goes first")
	}
}

// step applies some of the plan, as if the other writes had failed, and lets the driver work on some of the claims.
func (h *history) step(t *testing.T, plan volume.Plan) {
	t.Helper()
	for _, growth := range plan.Grow[:h.random.IntN(len(plan.Grow)+1)] {
		growth.Volume.Requested, growth.Volume.MountedBy = growth.To, growth.MountedBy
	}
	for _, v := range h.Volumes {
		switch pod := h.podOf(v); {
		case untouched(v) || h.finished(v) || h.random.IntN(2) == 0:
		case v.Name == h.broken:
			v.Failure = "ControllerResizeInfeasible"
		case v.AwaitsNodeSince.IsZero():
			v.AwaitsNodeSince = h.Now
		case slices.Contains(plan.Restarts, pod.UID):
			require.GreaterOrEqual(t, h.Now.Sub(v.AwaitsNodeSince), volume.RestartAfter)
			h.restarts[pod.Name]++
			pod.UID, pod.Created = gt.UID(string(pod.UID)), h.Now
		case !h.offline || pod.UID != v.MountedBy:
			v.Capacity, v.AwaitsNodeSince = v.Requested, time.Time{}
		}
	}
	h.Now = h.Now.Add(time.Duration(1+h.random.IntN(120)) * time.Second)
}

func TestRandomExpansionsKeepTheOrderAndEnd(t *testing.T) {
	for r := range gt.Seeds(t, 300) {
		h := newHistory(r)
		plan := volume.Next(h.Input)
		for i := 0; i < 300 && plan.Recreate == nil; i++ {
			require.NotEmpty(t, plan.Reasons, "unfinished work has a reason")
			h.checkOrder(t, plan)
			h.step(t, plan)
			plan = volume.Next(h.Input)
		}
		for pod, count := range h.restarts {
			require.Equal(t, 1, count, "restarts of %s", pod)
		}
		if h.broken != "" {
			require.Equal(t, lines{"VolumeGrowthFailed persistentvolumeclaim/" + h.broken}, describe(h.Input))
			continue
		}
		require.NotNil(t, plan.Recreate)
		for _, v := range h.Volumes {
			require.True(t, h.finished(v), v.Name)
		}
	}
}
