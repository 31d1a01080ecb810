package status_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestExactlyOneConditionOfARolloutGroupHolds(t *testing.T) {
	zone, rules := gt.Zone("a", 3), gt.RolloutGroup(gt.Quorum)
	stuck := func(pod *corev1.Pod) { gt.Aged(time.Hour)(pod); gt.NotReadyFor(time.Hour)(pod) }
	for name, tc := range map[string]struct {
		given gt.Given
		want  string
	}{
		"settled":                    {gt.Given{zone, rules}, "Ready Settled"},
		"settled, with advice":       {gt.Given{gt.Zone("a", 2), rules}, "Ready Settled"},
		"a template is not seen yet": {gt.Given{zone.Unobserved(), rules}, "Reconciling Rolling"},
		"a rollout is due":           {gt.Given{zone.Released(), rules}, "Reconciling Rolling"},
		"paused":                     {gt.Given{zone.Released().Paused(), rules}, "Reconciling Paused"},
		"a paused zone has a template that is not seen yet": {gt.Given{zone.Paused().Unobserved(), rules},
			"Reconciling StatusStale"},
		"a partition keeps pods": {gt.Given{zone.Released().Annotate(settings.KeyPartition, "100%"), rules},
			"Reconciling PodsOutdated"},
		"a pod has not caught up": {gt.Given{zone, gt.RolloutGroup(gt.Checks(gt.CaughtUp))}, "Reconciling Rolling"},
		"a wish is open":          {gt.Given{zone.Annotate(settings.KeyDesired, "5"), rules}, "Reconciling Scaling"},
		"a pod fails by itself":   {gt.Given{zone.Pod(0, gt.Crashing), rules}, "Reconciling Degraded"},
		"a release crashes": {gt.Given{zone.Released().Pod(0, gt.Updated, gt.Crashing), rules},
			"Stalled PodFailing"},
		"a release is never Ready":  {gt.Given{zone.Released().Pod(0, gt.Updated, stuck), rules}, "Stalled Stalled"},
		"the spec has a mistake":    {gt.Given{zone, gt.RolloutGroup("topologyKey: a b")}, "Stalled InvalidRolloutGroup"},
		"no workload":               {gt.Given{rules}, "Reconciling NoWorkloads"},
		"no workload and a mistake": {gt.Given{gt.RolloutGroup("selector: {}")}, "Stalled InvalidRolloutGroup"},
		"not OnDelete": {
			gt.Given{zone.Edit(func(s *appsv1.StatefulSet) { s.Spec.UpdateStrategy.Type = "" }), rules}, "Stalled NotOnDelete"},
	} {
		in := status.Input{Snapshot: tc.given.Snapshot()}
		var reasons []*reason.Reason
		if len(in.Snapshot.Zones) > 0 {
			reasons = in.Explain(gt.Now)
		}
		var holding []string
		got := in.ObjectStatus(reasons, gt.Now)
		for _, condition := range got.Conditions {
			if condition.Status == metav1.ConditionTrue {
				holding = append(holding, condition.Type+" "+condition.Reason)
				require.NotEmpty(t, condition.Message, name)
			}
		}
		require.Equal(t, []string{tc.want}, holding, name)

		in.Snapshot.RolloutGroup = new(*in.Snapshot.RolloutGroup)
		in.Snapshot.RolloutGroup.Status = got
		require.Equal(t, got, in.ObjectStatus(reasons, gt.In(time.Minute)), "%s: time alone changes nothing", name)
	}
}
