package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/settings"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestStatusBlamesAProtectedClaimOnlyIfTheMissingPodOwnsIt(t *testing.T) {
	zone := gt.Zone("db-a", 2).Missing(1).Edit(func(s *appsv1.StatefulSet) {
		s.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}}}
	})
	for owner, blamed := range map[string]bool{"Pod": true, "StatefulSet": false} {
		api := ct.NewAPIServer(zone)
		api.Put("persistentvolumeclaims", &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
			Namespace: gt.Namespace, Name: "data-db-a-1", Labels: map[string]string{settings.KeyNoDelete: "true"},
			OwnerReferences: []metav1.OwnerReference{{Kind: owner, Name: "db-a-1"}},
		}})
		_, stdout, stderr := runAgainst(t, api, "status -o json")
		require.Equal(t, blamed, strings.Contains(stdout, "pvc data-db-a-1 "+settings.KeyNoDelete+"-"), stdout+stderr)
	}
}
