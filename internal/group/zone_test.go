package group_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

var plain = gt.Zone("a", 3)

func TestAZoneCountsItsPodsAgainstItsSpec(t *testing.T) {
	for name, tc := range map[string]struct {
		zone                  gt.ZoneBuilder
		missing, firstMissing int
		allReady              bool
	}{
		"all pods exist":           {plain, 0, 3, true},
		"the zone has no replicas": {gt.Zone("a", 0), 0, 0, true},
		"ordinals pass 9":          {gt.Zone("a", 12).Missing(10), 1, 10, false},
		"ordinals start above 0":   {plain.From(5), 0, 8, true},
		"the first pod is missing where ordinals start above 0": {plain.From(5).Missing(5), 1, 5, false},
		"a pod below the start does not replace a missing one":  {plain.From(5).Missing(6).Pod(4), 1, 6, false},
		"a pod above the end does not replace a missing one":    {plain.Resized(2).Missing(0), 1, 0, false},
		"a pod has yet to leave":                                {plain.Resized(2), 0, 2, false},
		"a terminating pod says Ready":                          {plain.Pod(1, gt.Terminating), 0, 3, false},
		"an upscale has yet to create its pods":                 {plain.Resized(1 << 30), 1<<30 - 3, 3, false},
	} {
		t.Run(name, func(t *testing.T) {
			z := tc.zone.Build()
			require.Equal(t, tc.missing, z.Missing())
			require.Equal(t, tc.firstMissing, z.Pods.FirstMissing(z.Ordinals))
			require.Equal(t, tc.allReady, z.AllReady())
		})
	}
}

func TestWhichPodsNeedAnUpdate(t *testing.T) {
	released := gt.Zone("a", 4).Released()
	partitioned := func(partition string) gt.ZoneBuilder { return released.Annotate(settings.KeyPartition, partition) }
	for name, tc := range map[string]struct {
		zone gt.ZoneBuilder
		want []int
	}{
		"no pod needs one without a new revision":             {plain, nil},
		"no pod needs one without an update revision":         {plain.Revisions("", ""), nil},
		"pods on the old revision need one":                   {released.Pod(1, gt.Updated), []int{0, 2, 3}},
		"after a rollback, pods on the new revision need one": {plain.Pod(1, gt.Updated), []int{1}},
		"a pod that is being removed needs none":              {released.Resized(3), []int{0, 1, 2}},
		"pods in the rollout partition need none":             {partitioned("3"), []int{3}},
		"the rollout partition counts from the first ordinal": {partitioned("3").From(10), []int{13}},
		"a percentage is rounded up":                          {partitioned("30%"), []int{2, 3}},
		"the rollout partition may exceed the zone":           {partitioned("9"), nil},
		"a partitioned pod that is not Ready needs none":      {partitioned("3").Pod(0, gt.NotReady), []int{3}},
		"a partitioned pod that cannot start needs one":       {partitioned("3").Pod(0, gt.Crashing), []int{0, 3}},
		"a partitioned pod that is down on an abandoned revision needs one": {
			partitioned("3").Pod(0, gt.On("bad"), gt.NotReady), []int{0, 3},
		},
	} {
		t.Run(name, func(t *testing.T) {
			z := tc.zone.Build()
			var needUpdate []int
			for _, pod := range z.Pods {
				if z.NeedsUpdate(pod) {
					needUpdate = append(needUpdate, pod.Ordinal)
				}
			}
			require.Equal(t, tc.want, needUpdate)
			require.Equal(t, len(needUpdate) > 0, z.NeedsRollout())
		})
	}
}

func TestPodsAreFoundAndDescribedByName(t *testing.T) {
	z := gt.Zone("db-1", 3).Build()
	require.Equal(t, z.Pods[2], z.PodNamed("db-1-2"))
	for _, name := range []string{"db-1", "db-1-3", "db-2-1", "db-1-x", "-1", ""} {
		require.Nil(t, z.PodNamed(name), name)
	}
	require.Equal(t, "pod db-1-2", z.DescribePods([]int{2}))
	require.Equal(t, "pods db-1-9 to db-1-11", z.DescribePods([]int{9, 10, 11}))
	require.Equal(t, "2 pods from db-1-0 to db-1-2", z.DescribePods([]int{0, 2}))
}

func TestAZoneFirstExistedWithItsOldestObject(t *testing.T) {
	recreated := plain.CreatedAgo(time.Minute)
	require.Equal(t, gt.Ago(time.Minute), recreated.Pods(gt.Aged(time.Second)).Build().FirstExisted())
	require.Equal(t, gt.Ago(24*time.Hour), recreated.Build().FirstExisted())

	adopting := recreated.Build()
	adopting.Pods, adopting.Unowned = nil, adopting.Pods
	require.Equal(t, gt.Ago(24*time.Hour), adopting.FirstExisted())
}

func TestASetWithoutAGroupIsNotTheGroupOfItsName(t *testing.T) {
	require.Equal(t, group.Key{Namespace: "prod", Name: "db"}, group.KeyOf(plain.Build().Workload))
	require.Equal(t, group.Key{Namespace: "prod", Name: "db", Ungrouped: true},
		group.KeyOf(gt.Zone("db", 1).Ungrouped().Build().Workload))
}
