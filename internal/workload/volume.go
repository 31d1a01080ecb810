package workload

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
)

// Volume holds the fields of a PersistentVolumeClaim that Echelon uses. The word claim alone is taken by the ledger.
type Volume struct {
	Namespace, Name string
	UID             types.UID
	ResourceVersion string
	// Bound is false for a claim that has no volume, or is being deleted.
	Bound bool
	// Requested is from the spec. Allocated is the size that the driver last worked towards, and zero if unknown.
	Requested, Allocated, Capacity settings.Size
	// AwaitsNodeSince is since when only the file system has had to grow, which a node does. It is zero otherwise.
	AwaitsNodeSince time.Time
	// Failure is what the claim says of an expansion that has failed.
	Failure   string
	MountedBy types.UID
	// OwnedSince is no earlier than when the claim got its owners, and zero if it has none.
	OwnedSince time.Time
}

// VolumeOf trims a PersistentVolumeClaim.
func VolumeOf(claim *corev1.PersistentVolumeClaim) *Volume {
	v := &Volume{
		Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, ResourceVersion: claim.ResourceVersion,
		Bound:     claim.Status.Phase == corev1.ClaimBound && claim.DeletionTimestamp == nil,
		Requested: settings.SizeOf(*claim.Spec.Resources.Requests.Storage()),
		Allocated: settings.SizeOf(*claim.Status.AllocatedResources.Storage()),
		Capacity:  settings.SizeOf(*claim.Status.Capacity.Storage()),
		MountedBy: types.UID(claim.Annotations[settings.KeyMountedBy]),
	}
	if len(claim.OwnerReferences) > 0 {
		v.OwnedSince = lastWritten(claim, `"f:ownerReferences"`)
	}
	// Older releases of Kubernetes write Failed for Infeasible.
	status := string(claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage])
	if strings.HasSuffix(status, "Infeasible") || strings.HasSuffix(status, "Failed") {
		v.Failure = display.Printable(status)
	}
	for _, c := range claim.Status.Conditions {
		switch {
		case c.Status != corev1.ConditionTrue:
		case c.Type == corev1.PersistentVolumeClaimFileSystemResizePending:
			v.AwaitsNodeSince = cmp.Or(c.LastTransitionTime.Time, lastWritten(claim, `"f:conditions"`))
		case c.Type == corev1.PersistentVolumeClaimControllerResizeError,
			c.Type == corev1.PersistentVolumeClaimNodeResizeError:
			v.Failure = strings.TrimSuffix(string(c.Type)+": "+display.Printable(c.Message), ": ")
		}
	}
	return v
}

// lastWritten returns when a manager of that field last wrote the claim.
func lastWritten(claim *corev1.PersistentVolumeClaim, field string) time.Time {
	last := claim.CreationTimestamp.Time
	for _, entry := range claim.ManagedFields {
		if entry.Time != nil && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(field)) {
			last = timing.Latest(last, entry.Time.Time)
		}
	}
	return last
}

// VolumeGrowth is a write of a claim's requested size.
type VolumeGrowth struct {
	Volume *Volume
	To     settings.Size
	// MountedBy is the pod that has the claim, if there is one.
	MountedBy types.UID
}

// OrdinalOfVolume returns the ordinal for which a template makes the claim of that name, and whether it makes it.
func (w *Workload) OrdinalOfVolume(template, claim string) (int, bool) {
	ordinal := OrdinalOf(claim)
	return ordinal, !w.Unnumbered && claim == template+"-"+w.PodName(ordinal)
}

// LargerSizes returns the sizes of the annotation volume-size that are above those of the claim templates.
func (w *Workload) LargerSizes() settings.VolumeSizes {
	return slices.DeleteFunc(slices.Clone(w.VolumeSizes), func(wanted settings.VolumeSize) bool {
		stored, found := w.TemplateSizes.Of(wanted.Template)
		return !found || wanted.Bytes <= stored.Bytes
	})
}

// TemplateSizePointer is the JSON pointer to the size in the claim template at that index.
func TemplateSizePointer(index int) string {
	return fmt.Sprintf("/spec/volumeClaimTemplates/%d/spec/resources/requests/storage", index)
}
