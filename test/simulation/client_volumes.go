package simulation

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// volumeCache stands in for a replica's watch of the claims. The writes are the operator's own.
type volumeCache struct {
	*cluster.Volumes
	proc *process

	mu        sync.Mutex
	followers map[group.Key]bool
	claims    map[string]*workload.Volume
}

func (v *volumeCache) Follow(_ context.Context, key group.Key) ([]*workload.Volume, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.followers[key] = true
	return v.proc.w.weakenClaims(slices.Collect(maps.Values(v.claims))), nil
}

func (v *volumeCache) Release(key group.Key) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.followers, key)
}

func (v *volumeCache) put(volume *workload.Volume) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if old := v.claims[volume.Name]; old == nil || kube.Newer(volume.ResourceVersion, old.ResourceVersion) {
		v.claims[volume.Name] = volume
	}
	for key := range v.followers {
		v.proc.queue.Add(key)
	}
}

func (v *volumeCache) list() func() {
	var volumes []*workload.Volume
	for s := range v.proc.w.slots {
		if s.claim != nil {
			volumes = append(volumes, s.claim.trim(v.proc.skew))
		}
	}
	return func() {
		for _, volume := range volumes {
			v.put(volume)
		}
	}
}

func (c coreClient) PersistentVolumeClaims(string) coreclient.PersistentVolumeClaimInterface {
	return claimClient{proc: c.proc}
}

type claimClient struct {
	coreclient.PersistentVolumeClaimInterface
	proc *process
}

func (c claimClient) Get(ctx context.Context, name string, _ metav1.GetOptions) (*corev1.PersistentVolumeClaim, error) {
	return read(ctx, c.proc, "get claim", name, func() (*corev1.PersistentVolumeClaim, error) {
		if s := c.proc.w.slotOfClaim(name); s.claim != nil {
			return s.claim.render(c.proc.skew), nil
		}
		return nil, errNotFound
	})
}

func (w *world) slotOfClaim(name string) *slot {
	return w.slotNamed(strings.TrimPrefix(name, claimTemplate+"-"))
}

var errShrinks = apierrors.NewInvalid(schema.GroupKind{Kind: "PersistentVolumeClaim"}, "", nil)

func (c claimClient) Patch(
	ctx context.Context, name string, _ types.PatchType, body []byte, options metav1.PatchOptions, _ ...string,
) (*corev1.PersistentVolumeClaim, error) {
	var patch corev1.PersistentVolumeClaim
	must(json.Unmarshal(body, &patch))
	proc, w, dryRun := c.proc, c.proc.w, len(options.DryRun) > 0
	s, size := w.slotOfClaim(name), sizeOf(*patch.Spec.Resources.Requests.Storage())
	g := growth{by: proc, size: size, version: patch.ResourceVersion, viewFrom: proc.queue.oldestView(s.zone)}
	g.began = proc.queue.longestRunning(s.zone)
	verb := "grow"
	if dryRun {
		verb = "try growing"
	}
	stored, err := request(ctx, proc, apiWrite, verb, name, func(*call) (*claim, error) {
		switch c := s.claim; {
		case stale(g.version, c.version) && w.without != ClaimPrecondition:
			w.count(proc.name, "fails a version precondition on", name)
			return nil, errConflict
		case size < c.requested && size <= c.capacity:
			return nil, errShrinks
		case size > c.requested && w.quotaIsFull && w.faulty() && s.zone.index == w.zoneCount-1:
			w.count(proc.name, "exceeds the quota with", name)
			return nil, errQuota
		}
		return w.growClaim(s, g, types.UID(patch.Annotations[settings.KeyMountedBy]), dryRun), nil
	})
	if err != nil {
		return nil, err
	}
	if !dryRun {
		proc.volumes.put(stored.trim(proc.skew))
	}
	return stored.render(proc.skew), nil
}

// growClaim returns the claim as the write leaves it, or would.
func (w *world) growClaim(s *slot, g growth, mountedBy types.UID, dryRun bool) *claim {
	next := *s.claim
	next.requested, next.mountedBy = g.size, mountedBy
	if dryRun {
		s.tried = append(s.tried, g)
		return &next
	}
	what := "raises the claim of"
	if g.size < s.claim.requested {
		what = "lowers the claim of"
	}
	w.count(g.by.name, what, s.name+" to "+g.size.String())
	w.checkGrowthOfClaim(s, g)
	w.putClaim("has its claim patched", &next)
	w.wakeResizer(s)
	return &next
}
