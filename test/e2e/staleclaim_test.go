package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

func withProtectedVolume(s *appsv1.StatefulSet) {
	s.Spec.PersistentVolumeClaimRetentionPolicy = &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{
		WhenScaled: appsv1.DeletePersistentVolumeClaimRetentionPolicyType,
	}
	s.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{
		ObjectMeta: metav1.ObjectMeta{Name: "data", Labels: map[string]string{settings.KeyNoDelete: "true"}},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			},
		},
	}}
}

func TestStatusNamesTheProtectedClaimThatKeepsAPodMissing(t *testing.T) {
	n := namespace(t)
	zones := bed.Zones{n.Zone("db", "a", 2, withProtectedVolume)}.Settled()
	n.StartGuarding()
	n.Kubectl("patch", "validatingwebhookconfiguration", n.Name, "--type=json",
		`-p=[{"op": "add", "path": "/webhooks/2/rules/0/resources/-", "value": "persistentvolumeclaims"}]`)
	claim := "data-" + zones[0].Pod(1)
	bed.Await(t, "the claim is guarded", func() bool {
		_, err := n.TryKubectl("", "delete", "pvc", claim, "--dry-run=server")
		return err != nil
	})
	require.NoError(t, zones[0].Scale(1))
	bed.Await(t, "the pod is gone", func() bool {
		return n.Kubectl("get", "pod", zones[0].Pod(1), "--ignore-not-found") == ""
	})
	require.NoError(t, zones[0].Scale(2))
	awaitStatus(n, "db", `PersistentVolumeClaim\s+`+claim, `pvc\s+`+claim+`\s+echelon.dev/no-delete-`)
}
