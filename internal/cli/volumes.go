package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/volume"
	"echelon.dev/echelon/internal/workload"
)

// volumeReader lists the claims of each namespace once, and only for a group that asks for a size.
type volumeReader struct {
	state  *clusterState
	listed map[string]volume.Observed
}

func (r volumeReader) read(ctx context.Context, snap *group.Snapshot) (seen volume.Observed, err error) {
	if volume.Wanted(snap) {
		if seen, err = r.list(ctx, snap.Namespace); err != nil {
			return seen, err
		}
	}
	for _, z := range slices.Concat(snap.Members(), snap.ForgottenZones) {
		if z.Absence == "" && (!z.GrowVolumes || len(z.VolumeSizes) == 0) {
			continue
		}
		// A user who may not read ConfigMaps has been told that the ledger is left out.
		stored, err := r.state.cluster.HasCopy(ctx, snap.Namespace, z.Name)
		if err != nil && !errors.Is(err, reason.ErrForbidden) {
			return seen, err
		}
		if stored {
			seen.Copied = append(seen.Copied, z.Name)
		}
	}
	slices.Sort(seen.Copied)
	return seen, nil
}

func (r volumeReader) list(ctx context.Context, namespace string) (volume.Observed, error) {
	if seen, listed := r.listed[namespace]; listed {
		return seen, nil
	}
	volumes, err := list[*corev1.PersistentVolumeClaim](ctx, r.state.core.PersistentVolumeClaims(namespace).List,
		metav1.ListOptions{}, workload.VolumeOf)
	if apierrors.IsForbidden(err) {
		r.state.warnForbidden(kube.Permission{Verbs: "list", Resource: "persistentvolumeclaims"},
			"the growth of volumes is left out")
	} else if err != nil {
		return volume.Observed{}, fmt.Errorf("listing PersistentVolumeClaims: %w", err)
	}
	r.listed[namespace] = volume.Observed{Volumes: volumes, Known: err == nil}
	return r.listed[namespace], nil
}

// noteCopy tells someone who forgets a zone that a copy of its workload is stored.
func (a *app) noteCopy(ctx context.Context, state *clusterState, zone string) {
	// The zone is forgotten whether or not this can be read.
	if stored, _ := state.cluster.HasCopy(ctx, state.namespace, zone); stored {
		a.printResult("ConfigMap %s holds a copy of %s, which Echelon creates again while one of its pods is left; "+
			"delete that ConfigMap to prevent it", workload.CopyName(zone), workload.Describe(zone))
	}
}
