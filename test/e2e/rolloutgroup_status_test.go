package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	bed "echelon.dev/echelon/test/testbed"
)

// followHealth returns a function that reads each stored version of a RolloutGroup in turn, as Flux and Argo CD would,
// until kstatus gives the wanted status. It returns the statuses on the way, with repeats left out.
func followHealth(t *testing.T, group *bed.RolloutGroup) (until func(kstatus.Status) []kstatus.Status) {
	t.Helper()
	// A watch that has to start at the newest version fails if the API server's cache is slow to get there.
	versions, err := group.API.Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	require.NoError(t, err)
	t.Cleanup(versions.Stop)
	inArgoCD := map[kstatus.Status]string{
		kstatus.InProgressStatus: "Progressing", kstatus.CurrentStatus: "Healthy", kstatus.FailedStatus: "Degraded",
	}
	var last kstatus.Status
	return func(wanted kstatus.Status) (seen []kstatus.Status) {
		t.Helper()
		for timeout := time.After(bed.Patience); len(seen) == 0 || last != wanted; {
			var object *unstructured.Unstructured
			select {
			case version := <-versions.ResultChan():
				object, _ = version.Object.(*unstructured.Unstructured)
			case <-timeout:
			}
			require.NotNil(t, object, "after %v, the group is not %s", seen, wanted)
			result, err := kstatus.Compute(object)
			require.NoError(t, err)
			health, _ := argoHealth(t, object.Object)
			require.Equal(t, inArgoCD[result.Status], health, "%v", object.Object["status"])
			if result.Status != last {
				seen = append(seen, result.Status)
			}
			last = result.Status
		}
		return seen
	}
}

func TestGitOpsToolsReadARolloutGroupsHealthTruly(t *testing.T) {
	n := namespace(t)
	m := n.Members("db", 3)
	operator := runChart(t, n, "")
	group := n.RolloutGroup("db")
	until := followHealth(t, group)
	converges := []kstatus.Status{kstatus.InProgressStatus, kstatus.CurrentStatus}
	group.Create(quorumWithCaughtUp)
	require.Equal(t, converges, until(kstatus.CurrentStatus))
	first := m.Get().Status.UpdateRevision

	t.Log("a rollout is in progress until its last pod has caught up")
	m.Refuse("/caught-up", 2)
	m.Zones().Deploy("app:v2")
	bed.Await(t, "every pod is updated", m.Zones().On("app:v2"))
	group.AwaitCause("the check caughtUp", m.Pod(2))
	m.Refuse("/caught-up")
	n.Kubectl("wait", "rolloutgroup/db", "--for=condition=Ready", "--timeout=90s")
	require.Equal(t, converges, until(kstatus.CurrentStatus))
	status := group.Await("the history follows", func(s bed.GroupStatus) bool { return len(s.History) > 0 })
	second := m.Get().Status.UpdateRevision
	require.Len(t, status.Conditions, 3)
	require.Equal(t, []int{3, 3, 3}, []int{status.Replicas, status.Ready, status.Updated})
	require.Equal(t, []string{m.Name, second}, []string{status.Zones[0].Name, status.Zones[0].Revision})
	rollout := status.History[len(status.History)-1]
	require.NotNil(t, rollout.Ended)
	require.Equal(t, []struct{ Zone, From, To string }{{m.Name, first, second}}, rollout.Revisions)
	require.Regexp(t, `db +Settled +3 +3 +3 `, n.Kubectl("get", "rg"))

	t.Log("a bad release fails, and costs one pod")
	observer := m.Zones().Observe()
	m.Zones().Deploy(bed.ImageCrashing)
	require.NotContains(t, until(kstatus.FailedStatus), kstatus.CurrentStatus)
	require.Equal(t, "Stalled", group.AwaitCause("PodFailing", m.Pod(0)).State)

	t.Log("its revert heals")
	m.Zones().Deploy("app:v2")
	until(kstatus.CurrentStatus)
	require.True(t, m.Zones().On("app:v2")())
	require.Equal(t, []string{m.Pod(0)}, observer.Damage().Order)

	t.Log("at rest, nothing is written")
	writes := func() int {
		return len(operator.Requests(func(r bed.Request) bool { return r.Writes() && !strings.Contains(r.Path, "/leases") }))
	}
	count, since := writes(), time.Now()
	bed.Await(t, "the operator writes nothing but its Lease for 6 s", func() bool {
		if now := writes(); now != count {
			count, since = now, time.Now()
		}
		return time.Since(since) > 6*time.Second
	})
}
