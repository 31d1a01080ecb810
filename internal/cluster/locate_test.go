package cluster_test

import (
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestHowOldTheVolumesOfAPodAre(t *testing.T) {
	const claims = "persistentvolumeclaims"
	claim := func(name string, age time.Duration, source *corev1.TypedLocalObjectReference) runtime.Object {
		return &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: gt.Namespace, Name: name, CreationTimestamp: metav1.NewTime(gt.Ago(age))},
			Spec:       corev1.PersistentVolumeClaimSpec{DataSource: source},
		}
	}
	boundTo := func(name, volume string) runtime.Object {
		return &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: gt.Namespace, Name: name, UID: "1234",
				CreationTimestamp: metav1.NewTime(gt.Now)},
			Spec: corev1.PersistentVolumeClaimSpec{VolumeName: volume},
		}
	}
	fresh := gt.Zone("a", 1).Pod(0, gt.CrashingFromTheStart)
	withHostPath := fresh.Edit(func(s *appsv1.StatefulSet) {
		s.Spec.Template.Spec.Volumes = []corev1.Volume{
			{Name: "disk", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{}}},
		}
	})
	unknown := time.Unix(1, 0)
	for name, tc := range map[string]struct {
		zone   gt.ZoneBuilder
		status int
		want   time.Time
	}{
		"it has none":                               {fresh, 0, time.Time{}},
		"its oldest claim counts":                   {fresh.WithVolumes("data", "wal"), 0, gt.Ago(time.Hour)},
		"a claim is missing":                        {fresh.WithVolumes("data", "cache"), 0, unknown},
		"a claim comes from a snapshot":             {fresh.WithVolumes("restored"), 0, unknown},
		"a claim has a volume that was made for it": {fresh.WithVolumes("made"), 0, gt.Now},
		"a claim has a volume that existed before":  {fresh.WithVolumes("static"), 0, unknown},
		"claims may not be read":                    {fresh.WithVolumes("data"), http.StatusForbidden, unknown},
		"it mounts a node's directory":              {withHostPath, 0, unknown},
		"it has been Ready":                         {gt.Zone("a", 1).Pod(0, gt.Crashing), 0, unknown},
	} {
		t.Run(name, func(t *testing.T) {
			api := ct.NewAPIServer(tc.zone)
			api.Put(claims, claim("data-a-0", time.Minute, nil))
			api.Put(claims, claim("wal-a-0", time.Hour, nil))
			api.Put(claims, claim("restored-a-0", 0, &corev1.TypedLocalObjectReference{Kind: "VolumeSnapshot"}))
			api.Put(claims, boundTo("made-a-0", "pvc-1234"))
			api.Put(claims, boundTo("static-a-0", "local-disk-7"))
			api.Fail("get "+claims, tc.status)
			clients := kubernetes.NewForConfigOrDie(&rest.Config{Transport: api})
			c := &cluster.Cluster{
				Cache: cluster.NewCache(func(group.Key) {}), Core: clients.CoreV1(),
				Permissions: kube.NewPermissions(clients.AuthorizationV1().SelfSubjectAccessReviews(),
					slog.New(slog.DiscardHandler)),
			}
			pod, oldest, err := c.Locate(t.Context(), tc.zone.Build().Workload, 0)
			require.NoError(t, err)
			require.Equal(t, "a-0", pod.Name)
			require.Equal(t, tc.want.UTC(), oldest.UTC())
		})
	}
}
