package e2e

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

const (
	keyDesiredReplicas = "echelon.dev/desired-replicas"
	quorumWithCaughtUp = "{quorum: true, checks: {caughtUp: {http: {port: admin, path: /caught-up}}}}"
)

func TestAQuorumLosesOnePodAtATimeToEvictionsDeletesAndARollout(t *testing.T) {
	n := namespace(t)
	m := n.Members("db", 5)
	runChart(t, n, "")
	group := n.RolloutGroup("db").Create("quorum: true")
	group.AwaitReady()
	remove := func(pod string, dryRun ...string) error {
		return n.Kube.CoreV1().Pods(n.Name).Delete(t.Context(), pod, metav1.DeleteOptions{DryRun: dryRun})
	}

	t.Log("while one pod is down, the others stay")
	n.SetReady(m.Pod(0), false)
	awaitRefusedEviction(n, m.Pod(1), m.Pod(0))
	require.NoError(t, remove(m.Pod(1), metav1.DryRunAll), "deletes are guarded only on request")
	require.NoError(t, group.Patch(bed.Nested("metadata.labels", bed.JSON{settings.KeyGuardDeletes: "true"})))
	awaitRefusal(n, m.Pod(0), "delete", "pod", m.Pod(1))
	require.NoError(t, n.Evict(m.Pod(0), metav1.DryRunAll), "the pod that is down may go")
	n.SetReady(m.Pod(0), true)
	group.AwaitReady()

	t.Log("three evictions, two deletes and a rollout begin at once")
	observer := m.Zones().Observe()
	var requests errgroup.Group
	for ordinal, takeDown := range []func(string, ...string) error{n.Evict, remove, n.Evict, remove, n.Evict} {
		requests.Go(func() error {
			for deadline := time.Now().Add(bed.Patience); ; time.Sleep(200 * time.Millisecond) {
				if err := takeDown(m.Pod(ordinal)); err == nil || time.Now().After(deadline) {
					return err
				}
			}
		})
	}
	m.Zones().Deploy("app:v2")
	require.NoError(t, requests.Wait())
	bed.Await(t, "the rollout completes", m.Zones().On("app:v2"))
	requireWithin(t, observer, 1)
}

// countsSince lists the values that spec.replicas has had since an earlier copy of the StatefulSet, up to the last.
func countsSince(n *bed.Namespace, earlier *appsv1.StatefulSet, last int32) []int32 {
	n.T.Helper()
	changes, err := n.Kube.AppsV1().StatefulSets(n.Name).Watch(n.T.Context(), metav1.ListOptions{
		FieldSelector: "metadata.name=" + earlier.Name, ResourceVersion: earlier.ResourceVersion,
		TimeoutSeconds: new(int64(bed.Patience.Seconds())),
	})
	require.NoError(n.T, err)
	defer changes.Stop()
	counts := []int32{*earlier.Spec.Replicas}
	for change := range changes.ResultChan() {
		set, isSet := change.Object.(*appsv1.StatefulSet)
		require.True(n.T, isSet, "the watch has failed: %v", change.Object)
		counts = append(counts, *set.Spec.Replicas)
		if *set.Spec.Replicas == last {
			break
		}
	}
	return slices.Compact(counts)
}

// scaleInSteps asks for a count through kubectl, and checks that the old one is stored and the new one recorded.
func scaleInSteps(n *bed.Namespace, zone *bed.Zone, replicas int, flags ...string) {
	n.T.Helper()
	before, wanted := zone.Replicas(), strconv.Itoa(replicas)
	out := n.Kubectl(append(flags, "patch", "statefulset", zone.Name, "--type=merge",
		`--patch={"spec": {"replicas": `+wanted+`}}`, "-o=jsonpath=stored {.spec.replicas}.")...)
	require.Contains(n.T, out, "Warning: ")
	require.Contains(n.T, out, "stored "+strconv.Itoa(before)+".")
}

func awaitDesiredReplicas(n *bed.Namespace, zone *bed.Zone, value string) {
	n.T.Helper()
	bed.Await(n.T, "the annotation "+keyDesiredReplicas+" is "+strconv.Quote(value), func() bool {
		return zone.Get().Annotations[keyDesiredReplicas] == value
	})
}

func TestAQuorumScalesOnePodAtATime(t *testing.T) {
	n := namespace(t)
	runChart(t, n, "")
	cases := map[string]func(*bed.Namespace){
		"a write of the present count cancels the rest": aWriteOfThePresentCountCancels,
		"a removed pod counts until it is forgotten":    aRemovedPodCountsUntilItIsForgotten,
	}
	for name, flags := range map[string][]string{"object": nil, "scale": {"--subresource=scale"}} {
		cases["up through the "+name] = func(n *bed.Namespace) {
			t := n.T
			m := n.Members("up-"+name, 3)
			m.Refuse("/caught-up", 3)
			group := n.RolloutGroup("up-" + name).Create(quorumWithCaughtUp)
			group.AwaitReady()
			before := m.Get()
			scaleInSteps(n, m.Zone, 6, flags...)
			awaitDesiredReplicas(n, m.Zone, "6")
			bed.Await(t, "the fourth pod is asked", func() bool { return slices.Contains(m.Asked("/caught-up"), m.Pod(3)) })
			bed.Hold(t, briefly, "the fifth waits until the fourth has caught up", m.Zones().At(4))
			m.Refuse("/caught-up")
			require.Equal(t, []int32{3, 4, 5, 6}, countsSince(n, before, 6))
			awaitDesiredReplicas(n, m.Zone, "")
			group.Await("has six pods", func(s bed.GroupStatus) bool { return s.Is("Ready") && s.Ready == 6 })
		}
		cases["down through the "+name] = func(n *bed.Namespace) {
			t := n.T
			m := n.Members("down-"+name, 5, bed.Prepare("0s"))
			n.RolloutGroup("down-" + name).Create("quorum: true").AwaitReady()
			before := m.Get()
			scaleInSteps(n, m.Zone, 3, flags...)
			require.Equal(t, []int32{5, 4, 3}, countsSince(n, before, 3))
			awaitDesiredReplicas(n, m.Zone, "")
			require.Subset(t, n.App.Prepared(bed.PathShutdown), []string{m.Pod(3), m.Pod(4)})
			awaitEviction(n, m.Pod(0), metav1.DryRunAll) // Prepared pods are no longer voters.
		}
	}
	inParallel(t, n, cases)
}

func aWriteOfThePresentCountCancels(n *bed.Namespace) {
	t := n.T
	m := n.Members("cancel", 3)
	m.Refuse("/caught-up", 3)
	group := n.RolloutGroup("cancel").Create(quorumWithCaughtUp)
	group.AwaitReady()
	require.NoError(t, m.Scale(6))
	bed.Await(t, "the first step is taken", m.Zones().At(4))
	m.Zones().Settled() // Echelon refuses a write whose StatefulSet changes during the review.
	require.NoError(t, m.Scale(4, "scale"))
	awaitDesiredReplicas(n, m.Zone, "")
	m.Refuse("/caught-up")
	group.Await("has four pods", func(s bed.GroupStatus) bool { return s.Is("Ready") && s.Ready == 4 })
	require.Equal(t, 4, m.Replicas())
}

func aRemovedPodCountsUntilItIsForgotten(n *bed.Namespace) {
	t := n.T
	m := n.Members("removed", 4)
	n.RolloutGroup("removed").Create("quorum: true").AwaitReady()
	require.NoError(t, m.Scale(3))
	bed.Await(t, "the fourth pod is gone", func() bool { return n.Pod(m.Pod(3)) == nil })
	awaitRefusedEviction(n, m.Pod(0), m.Pod(3))
	err := n.Evict(m.Pod(0))
	require.True(t, apierrors.IsTooManyRequests(err), "two of four voters are no majority: %v", err)
	plugin(n, cli.ExitYes, "forget", "pod/"+m.Pod(3))
	awaitEviction(n, m.Pod(0))
}
