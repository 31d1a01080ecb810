package cluster_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

var (
	deployments    = schema.GroupResource{Group: "apps", Resource: "deployments"}
	deploymentKind = schema.GroupVersionKind{Group: "apps", Version: "v1", Kind: "Deployment"}
	theGroup       = group.Key{Namespace: gt.Namespace, Name: gt.Group}
)

// putDeployment adds a Deployment with the metadata of a zone, and a pod in each of the states.
func putDeployment(c *ct.Cluster, like gt.ZoneBuilder, scale workload.Scale, states ...gt.PodState) {
	meta := like.StatefulSet().ObjectMeta
	meta.UID += "-deployment"
	c.PutWorkload(workload.FromScale(deployments, deploymentKind, &meta, scale))
	for i, state := range states {
		pod := like.PodObject(0)
		pod.Name = meta.Name + "-5d8f7c-" + string(rune('v'+i))
		pod.UID, pod.OwnerReferences = gt.UID(pod.Name), []metav1.OwnerReference{}
		pod.Labels["deployment"] = meta.Name
		if state != nil {
			state(pod)
		}
		c.PutPod(workload.PodOf(pod))
	}
}

func TestABudgetCountsThePodsOfAnotherKindByItsSelector(t *testing.T) {
	two := workload.Scale{Replicas: 2, Selector: "deployment=r"}
	var up gt.PodState
	for name, tc := range map[string]struct {
		scale workload.Scale
		pods  []gt.PodState
		// want is part of the refusal of an eviction in another zone, or empty if that is admitted.
		want string
	}{
		"all are up":                    {two, []gt.PodState{up, up}, ""},
		"one is not Ready":              {two, []gt.PodState{gt.NotReady, up}, "pod r-5d8f7c-v is"},
		"one is missing":                {two, []gt.PodState{up}, "lacks 1 of its 2 replicas"},
		"one is terminating":            {two, []gt.PodState{up, gt.Terminating}, "pod r-5d8f7c-w is"},
		"a surplus pod is starting":     {two, []gt.PodState{gt.NotReady, up, up}, ""},
		"a replaced pod is terminating": {two, []gt.PodState{gt.Terminating, up, up}, ""},
		"there is no selector":          {workload.Scale{Replicas: 2}, []gt.PodState{up, up}, "has no selector"},
		"no selector, and no replicas":  {workload.Scale{}, nil, ""},
		"the count cannot be read":      {workload.Scale{Err: gt.ErrBroken}, nil, "cannot be read"},
	} {
		t.Run(name, func(t *testing.T) {
			c := ct.New(func(group.Key) {}, gt.Zone("a", 2))
			c.AddBudget()
			putDeployment(c, gt.Zone("r", 2), tc.scale, tc.pods...)
			snap := c.Snapshot(theGroup)
			z, pod := snap.Find("a-0")
			if refusal := budget.Evict(snap, z, pod, gt.Now).Refusal; tc.want == "" {
				require.Nil(t, refusal)
			} else {
				require.NotNil(t, refusal)
				require.Contains(t, refusal.Message, tc.want)
			}
		})
	}
}

func TestALeaderZoneIsFoundAmongSeveralKinds(t *testing.T) {
	for leader, want := range map[string]string{
		"r":                  "deployments.apps/r",
		"statefulset/a":      "a",
		"Deployment/a":       "deployments.apps/a",
		"deployments.apps/a": "deployments.apps/a",
		"a":                  "may mean",
		"statefulset/r":      "statefulset/r",
		"broken":             "replicas are unknown",
	} {
		t.Run(leader, func(t *testing.T) {
			c := ct.New(func(group.Key) {}, gt.Zone("a", 2), gt.Zone("f", 2).Following(leader))
			putDeployment(c, gt.Zone("a", 3), workload.Scale{Replicas: 3})
			putDeployment(c, gt.Zone("r", 4), workload.Scale{Replicas: 4})
			putDeployment(c, gt.Zone("broken", 1), workload.Scale{Err: gt.ErrBroken})
			snap := c.Snapshot(theGroup)
			target, reasons := mirror.TargetOf(snap, snap.Zone("f"), group.Reading{})
			if named := snap.Zone(want); named != nil {
				require.Empty(t, reasons)
				require.Equal(t, named.Replicas, target.Replicas)
				return
			}
			require.False(t, target.Known)
			require.Contains(t, reasons[0].Message, want)
		})
	}
}

func TestALoopThroughAReferenceAndALeaderZoneIsFound(t *testing.T) {
	mirrorsDeployment := gt.Zone("a", 2).Mirroring("r").
		Annotate(settings.KeyMirrorAPIVersion, "apps/v1").Annotate(settings.KeyMirrorKind, "Deployment")
	c := ct.New(func(group.Key) {}, mirrorsDeployment)
	putDeployment(c, gt.Zone("r", 2), workload.Scale{Replicas: 2})
	require.Empty(t, c.Snapshot(theGroup).Loops)

	c = ct.New(func(group.Key) {}, mirrorsDeployment)
	putDeployment(c, gt.Zone("r", 2).Following("a"), workload.Scale{Replicas: 2})
	require.Equal(t, map[string][]string{"a": {"a", "deployments.apps/r", "a"}}, c.Snapshot(theGroup).Loops)
}

func TestAStatefulSetWithRulesOfItsOwnDecidesOnPodsThatAnotherKindSelects(t *testing.T) {
	apart := gt.Zone("a", 3).Edit(func(s *appsv1.StatefulSet) { s.Labels = map[string]string{"app": "own"} })
	everyPod := workload.Scale{Replicas: 3, Selector: "!nothing"}
	c := ct.New(func(group.Key) {}, apart)
	c.AddBudget()
	putDeployment(c, gt.Zone("r", 3), everyPod)
	pod := c.Pod(gt.Namespace, "a-0")
	require.NotNil(t, c.Selecting(pod), "the StatefulSet has no rules, as one that an operator makes")

	c.PutRolloutGroup(gt.RolloutGroupOf("own", "selector: {matchLabels: {app: own}}", gt.Quorum))
	require.Nil(t, c.Selecting(pod))

	c = ct.New(func(group.Key) {}, gt.Zone("a", 3))
	c.AddBudget()
	putDeployment(c, gt.Zone("r", 3), everyPod)
	require.Nil(t, c.Selecting(c.Pod(gt.Namespace, "a-0")))
	z, _ := c.Snapshot(theGroup).Find("a-0")
	require.Equal(t, "a", z.Name)
}

func TestAZoneWithoutASelectorIsRefusedWithTheFix(t *testing.T) {
	c := ct.New(func(group.Key) {}, gt.Zone("a", 2))
	c.AddBudget()
	putDeployment(c, gt.Zone("r", 2), workload.Scale{Replicas: 2})
	snap := c.Snapshot(theGroup)
	z, pod := snap.Find("a-0")
	refusal := budget.Evict(snap, z, pod, gt.Now).Refusal
	require.Equal(t, "PodsUnknown deployments.apps/r", gt.Brief(refusal))
	require.Contains(t, refusal.Code.Next(), "Give the kind's /scale a selector")
}

func TestStatefulSetsOfTwoKindsWithOneNameAreTwoZones(t *testing.T) {
	native, variant := gt.Zone("a", 2), gt.Zone("a", 2).Reserving("0-1")
	c := ct.New(func(group.Key) {}, native)
	for _, pod := range variant.Build().Pods {
		c.PutPod(pod)
	}
	alone := c.Snapshot(theGroup).Zone("a")
	require.Len(t, alone.Pods, 2)
	require.Empty(t, alone.Unowned, "the pods of a kind that is not read are none of the StatefulSet's business")

	c.PutWorkload(variant.Build().Workload)
	snap := c.Snapshot(theGroup)
	for pod, zone := range map[string]string{"a-1": "a", "a-2": gt.VariantZone("a"), "a-3": gt.VariantZone("a")} {
		z, found := snap.Find(pod)
		require.Equal(t, zone, z.Name)
		require.Equal(t, z.UID, found.Owner)
		require.True(t, z.AllReady())
	}
}
