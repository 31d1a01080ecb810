package workload_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

var plain = gt.Zone("a", 3)

func TestUnsetReplicasAreOne(t *testing.T) {
	require.Equal(t, 1, workload.FromStatefulSet(&appsv1.StatefulSet{}).Replicas)
}

func TestWhichChangesInvalidateAPlan(t *testing.T) {
	base := gt.Zone("a", 3).Mirroring("fleet").Annotate(settings.KeyForce, "2").Annotate(settings.KeyLast, "role=leader").
		Annotate(settings.KeyWindow, "09:00-10:00 Europe/Berlin")
	for name, tc := range map[string]struct {
		changed gt.ZoneBuilder
		same    bool
	}{
		"no change":                    {base, true},
		"a change of status":           {base.Released().Missing(0), true},
		"someone else's annotation":    {base.Annotate("example.com/note", "hello"), true},
		"the published downscale":      {base.Downscaled(0), true},
		"a request to promote":         {base.Annotate(settings.KeyPromote, settings.Promote{At: gt.Now}.String()), true},
		"a change of spec":             {base.Resized(3), false},
		"a setting":                    {base.Annotate(settings.KeyForce, "3"), false},
		"a label that budgets match":   {base.Label("tier", "hot"), false},
		"the StatefulSet's deletion":   {base.Deleting(), false},
		"the StatefulSet's recreation": {base.Recreated(), false},
	} {
		require.Equal(t, tc.same, base.Build().SameSpec(tc.changed.Build().Workload), name)
	}
}

func TestWhoScaledASet(t *testing.T) {
	owns := func(manager, subresource, fields string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{Manager: manager, Subresource: subresource, FieldsV1: metav1.NewFieldsV1(fields)}
	}
	const replicas = `{"f:spec": {"f:replicas": {}}}`
	for want, entries := range map[string][]metav1.ManagedFieldsEntry{
		"": {
			owns("helm", "", `{"f:spec": {"f:template": {}}}`),
			owns("controller", "status", `{"f:status": {"f:replicas": {}}}`),
			{Manager: "empty"},
		},
		"kubectl": {owns("kubectl", "scale", replicas), owns("helm", "", `{"f:spec": {"f:template": {}}}`)},
		"echelon": {owns("echelon", "", replicas), owns("flux", "", replicas)},
	} {
		require.Equal(t, want, gt.Zone("a",
			3).Mirroring("fleet").Edit(func(s *appsv1.StatefulSet) { s.ManagedFields = entries }).Build().ScaledBy)
	}
}

func TestASelectorNeedsEveryOneOfItsLabels(t *testing.T) {
	labels := map[string]string{"app": "db", "zone": "a"}
	object := workload.LabelsOf(labels)
	require.Equal(t, labels, object.Map())
	require.True(t, workload.LabelsOf(nil).Selects(object))
	require.True(t, workload.LabelsOf(map[string]string{"zone": "a"}).Selects(object))
	require.False(t, workload.LabelsOf(map[string]string{"app": "db", "zone": "b"}).Selects(object))
	require.False(t, workload.LabelsOf(map[string]string{"tier": ""}).Selects(object))
}
