package testbed

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Expansion is how a Driver grows a volume.
type Expansion string

// The kinds of expansion. Each is a StorageClass.
const (
	// Online grows the volume and its file system.
	Online Expansion = "online"
	// Offline grows the file system only for a pod that starts afterwards. It dates FileSystemResizePending an hour back,
	// so that no test has to wait for the operator's patience to end.
	Offline Expansion = "offline"
	// Fixed is a class without allowVolumeExpansion.
	Fixed Expansion = "fixed"
)

// TooLarge is the size from which every expansion fails.
const TooLarge = "1Pi"

// Driver plays the provisioner, the resizer and the kubelet's part for the claims of a namespace.
type Driver struct {
	n *Namespace

	mu sync.Mutex
	// held holds the prefixes of the claims that do not grow for now.
	held []string
	// mountedBy holds the pod that had each claim when its volume grew.
	mountedBy map[types.UID]types.UID
}

// Driver starts a storage driver, which ends with the test.
func (n *Namespace) Driver() *Driver {
	n.T.Helper()
	d := &Driver{n: n, mountedBy: map[types.UID]types.UID{}}
	for _, expansion := range []Expansion{Online, Offline, Fixed} {
		_, err := n.Kube.StorageV1().StorageClasses().Create(n.T.Context(), &storagev1.StorageClass{
			ObjectMeta:  metav1.ObjectMeta{Name: d.Class(expansion)},
			Provisioner: "testbed.example.com", AllowVolumeExpansion: new(expansion != Fixed),
		}, metav1.CreateOptions{})
		require.NoError(n.T, err)
	}
	go func() {
		for ctx := n.T.Context(); ctx.Err() == nil; time.Sleep(4 * pollInterval) {
			claims, err := n.Kube.CoreV1().PersistentVolumeClaims(n.Name).List(ctx, metav1.ListOptions{})
			for i := 0; err == nil && i < len(claims.Items); i++ {
				d.serve(ctx, &claims.Items[i])
			}
		}
	}()
	return d
}

// Class names a StorageClass of the driver.
func (d *Driver) Class(expansion Expansion) string { return d.n.Name + "-" + string(expansion) }

// Template adds a volume claim template of 1Gi.
func (d *Driver) Template(name string, expansion Expansion) Option {
	return func(s *appsv1.StatefulSet) {
		claim := corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
		claim.Spec.StorageClassName = new(d.Class(expansion))
		claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
		claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
		s.Spec.VolumeClaimTemplates = append(s.Spec.VolumeClaimTemplates, claim)
	}
}

// Hold keeps the claims whose names have one of the prefixes from growing, and lets all others go on.
func (d *Driver) Hold(prefixes ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.held = prefixes
}

func (d *Driver) holds(claim string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.held, func(prefix string) bool { return strings.HasPrefix(claim, prefix) })
}

// serve takes one step. A write that fails is repeated in the next round.
func (d *Driver) serve(ctx context.Context, claim *corev1.PersistentVolumeClaim) {
	api, status := d.n.Kube.CoreV1().PersistentVolumeClaims(d.n.Name), &claim.Status
	requested := claim.Spec.Resources.Requests
	condition := func(kind corev1.PersistentVolumeClaimConditionType, message string) {
		status.Conditions = []corev1.PersistentVolumeClaimCondition{{
			Type: kind, Status: corev1.ConditionTrue, Message: message,
			LastTransitionTime: metav1.NewTime(time.Now().Add(-time.Hour)),
		}}
	}
	has := func(kind corev1.PersistentVolumeClaimConditionType) bool {
		return len(status.Conditions) > 0 && status.Conditions[0].Type == kind
	}
	switch {
	case claim.Spec.VolumeName == "":
		claim.Spec.VolumeName = "pvc-" + string(claim.UID)
		_, _ = api.Update(ctx, claim, metav1.UpdateOptions{})
		return
	case status.Phase != corev1.ClaimBound:
		status.Phase, status.Capacity = corev1.ClaimBound, requested
	case requested.Storage().Cmp(*status.Capacity.Storage()) <= 0 || d.holds(claim.Name):
		return
	case requested.Storage().Cmp(resource.MustParse(TooLarge)) >= 0:
		if has(corev1.PersistentVolumeClaimControllerResizeError) {
			return
		}
		condition(corev1.PersistentVolumeClaimControllerResizeError, "the size is over the limit")
	case *claim.Spec.StorageClassName == d.Class(Offline):
		_, name, _ := strings.Cut(claim.Name, "-")
		pod, err := d.n.Kube.CoreV1().Pods(d.n.Name).Get(ctx, name, metav1.GetOptions{})
		if !has(corev1.PersistentVolumeClaimFileSystemResizePending) {
			d.mountedBy[claim.UID] = pod.UID
			condition(corev1.PersistentVolumeClaimFileSystemResizePending, "")
			break
		}
		if err != nil || pod.UID == d.mountedBy[claim.UID] || pod.Status.Phase != corev1.PodRunning {
			return
		}
		fallthrough
	default:
		status.Capacity, status.Conditions = requested, nil
	}
	_, _ = api.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
}

// Claims returns the namespace's claims whose names have the prefix, in name order.
func (d *Driver) Claims(prefix string) []corev1.PersistentVolumeClaim {
	d.n.T.Helper()
	list, err := d.n.Kube.CoreV1().PersistentVolumeClaims(d.n.Name).List(d.n.T.Context(), metav1.ListOptions{})
	require.NoError(d.n.T, err)
	return slices.DeleteFunc(list.Items, func(c corev1.PersistentVolumeClaim) bool {
		return !strings.HasPrefix(c.Name, prefix)
	})
}

// Requests returns the sizes that those claims request, with spaces between them.
func (d *Driver) Requests(prefix string) string {
	var sizes []string
	for _, claim := range d.Claims(prefix) {
		sizes = append(sizes, claim.Spec.Resources.Requests.Storage().String())
	}
	return strings.Join(sizes, " ")
}

// AwaitCapacities waits until those claims have these capacities, given with spaces between them.
func (d *Driver) AwaitCapacities(prefix, want string) {
	d.n.T.Helper()
	Await(d.n.T, "the claims "+prefix+"* have the capacities "+want, func() bool {
		var sizes []string
		for _, claim := range d.Claims(prefix) {
			sizes = append(sizes, claim.Status.Capacity.Storage().String())
		}
		return strings.Join(sizes, " ") == want
	})
}
