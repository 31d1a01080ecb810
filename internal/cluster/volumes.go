package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Volumes follows and grows PersistentVolumeClaims. It watches a namespace only while a group there asks for a size.
type Volumes struct {
	Cluster *Cluster
	// Go runs a watch, on a context that ends with the process.
	Go func(work func(context.Context))

	mu      sync.Mutex
	watches map[string]*volumeWatch
}

// volumeWatch is guarded by the mutex of Volumes.
type volumeWatch struct {
	groups  map[group.Key]bool
	volumes map[string]*workload.Volume
	// err is why volumes may be outdated.
	err error
	// answered is closed after the first list, whatever its outcome, and released when no group is left.
	answered, released chan struct{}
}

func permissionOnVolumes(verbs, namespace string) kube.Permission {
	return kube.Permission{Verbs: verbs, Resource: "persistentvolumeclaims", Namespace: namespace}
}

func lacks(permission kube.Permission) error {
	return fmt.Errorf("that %w; grant the operator %s", reason.ErrForbidden, permission)
}

// Follow returns the claims of the group's namespace, and has the group queued when they change.
func (v *Volumes) Follow(ctx context.Context, key group.Key) ([]*workload.Volume, error) {
	w := v.join(key)
	select {
	case <-w.answered:
	case <-ctx.Done():
		return nil, fmt.Errorf("their list has yet to arrive: %w", ctx.Err())
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Values(w.volumes)), w.err
}

func (v *Volumes) join(key group.Key) *volumeWatch {
	v.mu.Lock()
	defer v.mu.Unlock()
	w := v.watches[key.Namespace]
	if w == nil {
		w = &volumeWatch{groups: map[group.Key]bool{}, answered: make(chan struct{}), released: make(chan struct{})}
		if v.watches == nil {
			v.watches = map[string]*volumeWatch{}
		}
		v.watches[key.Namespace] = w
		v.Go(func(ctx context.Context) { v.watch(ctx, key.Namespace, w) })
	}
	w.groups[key] = true
	return w
}

// Release undoes Follow.
func (v *Volumes) Release(key group.Key) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if w := v.watches[key.Namespace]; w != nil {
		delete(w.groups, key)
		if len(w.groups) == 0 {
			close(w.released)
			delete(v.watches, key.Namespace)
		}
	}
}

func (v *Volumes) watch(ctx context.Context, namespace string, w *volumeWatch) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		select {
		case <-w.released:
			stop()
		case <-ctx.Done():
		}
	}()
	answered := sync.OnceFunc(func() { close(w.answered) })
	edit := func(change func()) {
		v.mu.Lock()
		defer v.mu.Unlock()
		change()
		answered()
		for key := range w.groups {
			v.Cluster.changed(key)
		}
	}
	permission := permissionOnVolumes("list watch", namespace)
	kube.Watch[*corev1.PersistentVolumeClaim, *workload.Volume]{
		Source:     kube.From(v.Cluster.Core.PersistentVolumeClaims(namespace), ""),
		Permission: permission, Consequence: "no volume grows",
		Trim:   workload.VolumeOf,
		Put:    func(volume *workload.Volume) { edit(func() { w.put(volume) }) },
		Remove: func(volume *workload.Volume) { edit(func() { delete(w.volumes, volume.Name) }) },
		Replace: func(all []*workload.Volume) {
			edit(func() {
				w.volumes, w.err = map[string]*workload.Volume{}, nil
				for _, volume := range all {
					w.put(volume)
				}
			})
		},
		Broken: func(err error) {
			if apierrors.IsForbidden(err) {
				err = lacks(permission)
			}
			edit(func() { w.err = err })
		},
	}.Run(ctx, v.Cluster.Permissions)
}

// put keeps the newer of two versions, since Echelon's own write may be ahead of the watch.
func (w *volumeWatch) put(volume *workload.Volume) {
	old := w.volumes[volume.Name]
	if old == nil || old.UID != volume.UID || kube.Newer(volume.ResourceVersion, old.ResourceVersion) {
		w.volumes[volume.Name] = volume
	}
}

// Grow writes the size that a claim requests, on the version of the claim that it was planned on.
func (v *Volumes) Grow(ctx context.Context, growth workload.VolumeGrowth, dryRun bool) error {
	planned := growth.Volume
	permission := permissionOnVolumes("patch", planned.Namespace)
	if v.Cluster.Permissions.Missing(ctx, permission) {
		return lacks(permission)
	}
	options := ownWrite
	if dryRun {
		options.DryRun = dryRunAll
	}
	claim, err := v.Cluster.Core.PersistentVolumeClaims(planned.Namespace).
		Patch(ctx, planned.Name, types.MergePatchType, growthPatch(growth), options)
	// A quota and a class that cannot grow are answered with Forbidden too.
	if apierrors.IsForbidden(err) {
		if denied := v.Cluster.require(ctx, permission, "no volume grows"); denied != nil {
			return denied
		}
	}
	if err != nil {
		return asErrChanged(err)
	}
	stored := workload.VolumeOf(claim)
	if stored.Requested.Bytes != growth.To.Bytes {
		return fmt.Errorf("%w the size to %s", workload.ErrMutated, stored.Requested)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if w := v.watches[planned.Namespace]; !dryRun && w != nil && w.volumes[planned.Name] == planned {
		w.put(stored)
	}
	return nil
}

func growthPatch(growth workload.VolumeGrowth) []byte {
	var patch struct {
		Metadata workload.PatchMetadata `json:"metadata"`
		Spec     struct {
			Resources struct {
				Requests map[corev1.ResourceName]string `json:"requests"`
			} `json:"resources"`
		} `json:"spec"`
	}
	patch.Metadata.ResourceVersion = growth.Volume.ResourceVersion
	patch.Metadata.Annotations = map[string]*string{settings.KeyMountedBy: nil}
	if growth.MountedBy != "" {
		patch.Metadata.Annotations[settings.KeyMountedBy] = new(string(growth.MountedBy))
	}
	patch.Spec.Resources.Requests = map[corev1.ResourceName]string{corev1.ResourceStorage: growth.To.Text}
	body, _ := json.Marshal(patch) // Its fields cannot fail to encode.
	return body
}

// require asks the API server whether the operator has a permission. If not, it logs that once, and returns a
// reason.ErrForbidden that names the permission.
func (c *Cluster) require(ctx context.Context, permission kube.Permission, consequence string) error {
	if c.Permissions.Missing(ctx, permission) {
		return lacks(permission)
	}
	allowed, err := c.Permissions.Review(ctx, permission)
	if err != nil || allowed {
		return err
	}
	c.Permissions.RecordDenied(permission, consequence)
	return lacks(permission)
}
