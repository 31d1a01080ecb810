package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// Signer signs documents with a key that only the operator can read. approval.Approvals implements it.
type Signer interface {
	Sign(ctx context.Context, document []byte) (string, error)
	Signed(ctx context.Context, document []byte, signature string) (bool, error)
}

// Copies makes the requests that recreate a workload around its pods. Each copy is signed, because whoever could forge
// one could have the operator create any workload.
type Copies struct {
	Cluster *Cluster
	Adapter discovery.RecreatingAdapter
	Signer  Signer
	// Labels go on the ConfigMaps.
	Labels map[string]string
}

const (
	signatureKey = "signature"
	notRecreated = "claim templates keep their old size"
)

var dryRunAll = []string{metav1.DryRunAll}

// Candidates names, in order, the workloads that an earlier process may have left a copy of: those with grow-volumes
// that ask for a size, and those that are gone while their pods are not.
func (c *Copies) Candidates() (all []types.NamespacedName) {
	cache := c.Cluster.Cache
	cache.mu.RLock()
	defer cache.mu.RUnlock()
	for namespace, idx := range cache.namespaces {
		for name, w := range idx.workloads {
			if w.GrowVolumes && len(w.VolumeSizes) > 0 {
				all = append(all, types.NamespacedName{Namespace: namespace, Name: name})
			}
		}
		for name, named := range idx.podsByWorkload {
			left := func(pod *workload.Pod) bool { return pod.Orphan || pod.OwnerZone() == name }
			if idx.workloads[name] == nil && slices.ContainsFunc(named.pods, left) {
				all = append(all, types.NamespacedName{Namespace: namespace, Name: name})
			}
		}
	}
	slices.SortFunc(all, func(a, b types.NamespacedName) int { return cmp.Compare(a.String(), b.String()) })
	return all
}

// HasCopy reports whether something is stored as the copy of a zone's workload. It does not check the signature.
func (c *Cluster) HasCopy(ctx context.Context, namespace, zone string) (bool, error) {
	object, err := c.copyHolder(ctx, namespace, zone)
	return object != nil, err
}

// copyHolder returns the ConfigMap with a zone's copy, or nil.
func (c *Cluster) copyHolder(ctx context.Context, namespace, zone string) (object *corev1.ConfigMap, _ error) {
	if resource, _ := workload.SplitZoneName(zone); resource != c.Workloads.Resource() {
		return object, nil
	}
	found, err := c.Core.ConfigMaps(namespace).Get(ctx, workload.CopyName(zone), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
	case apierrors.IsForbidden(err):
		return nil, lacks(kube.Permission{Verbs: "get", Resource: "configmaps"})
	case err != nil:
		return nil, fmt.Errorf("reading ConfigMap %s: %w", workload.CopyName(zone), err)
	case found.Data[workload.CopyKey] != "":
		object = found
	}
	return object, nil
}

// Read returns the stored copy of a zone's workload, or nil. It returns workload.ErrForged for one that the operator
// has not signed for that zone.
func (c *Copies) Read(ctx context.Context, namespace, zone string) (stored *workload.Copy, _ error) {
	object, err := c.Cluster.copyHolder(ctx, namespace, zone)
	if object == nil {
		return stored, err
	}
	document := []byte(object.Data[workload.CopyKey])
	signed, err := c.Signer.Signed(ctx, document, object.Data[signatureKey])
	if err != nil {
		return nil, err
	}
	stored = &workload.Copy{Revision: object.ResourceVersion}
	if !signed || json.Unmarshal(document, stored) != nil || stored.Namespace != namespace || stored.Zone != zone {
		return nil, workload.ErrForged
	}
	return stored, nil
}

// Store copies a zone's workload with its larger sizes, tries its creation as a dry run, and then stores the copy in
// place of the earlier one, which may be nil. It returns a reason.ErrForbidden if a later step would lack a permission.
func (c *Copies) Store(ctx context.Context, z *group.Zone, earlier *workload.Copy) error {
	resource := c.Adapter.Resource()
	for _, permission := range []kube.Permission{
		{Verbs: "create delete patch", Group: resource.Group, Resource: resource.Resource, Namespace: z.Namespace},
		{Verbs: "get create update", Resource: "configmaps", Namespace: z.Namespace},
	} {
		if err := c.Cluster.require(ctx, permission, notRecreated); err != nil {
			return err
		}
	}
	manifest, err := c.Adapter.Export(ctx, z.Workload, z.LargerSizes())
	if err != nil {
		return asErrChanged(err)
	}
	next := &workload.Copy{
		Namespace: z.Namespace, Zone: z.Name, Group: z.Group, UID: z.UID, ResourceVersion: z.ResourceVersion,
		Pods: map[string]types.UID{}, Object: manifest,
	}
	for _, pod := range z.Pods {
		next.Pods[pod.Name] = pod.UID
	}
	// The API server finds that the name is taken only after validation and admission have passed.
	err = c.Adapter.Create(ctx, next, metav1.CreateOptions{FieldManager: workload.FieldManager, DryRun: dryRunAll})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("a dry run of its creation is refused: %w", err)
	}
	document, err := json.Marshal(next)
	if err != nil {
		return err
	}
	signature, err := c.Signer.Sign(ctx, document)
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("signing its copy %w; grant the operator get and create on that Secret: %w",
			reason.ErrForbidden, err)
	}
	if err != nil {
		return err
	}
	data := map[string]string{workload.CopyKey: string(document), signatureKey: signature}
	return c.write(ctx, z.Namespace, z.Name, earlier, data)
}

// Discard empties the ConfigMap of a copy, so that the operator needs no permission to delete ConfigMaps.
func (c *Copies) Discard(ctx context.Context, stored *workload.Copy) error {
	return c.write(ctx, stored.Namespace, stored.Zone, stored, nil)
}

// write replaces a copy, unless another process has stored one since that was read.
func (c *Copies) write(
	ctx context.Context, namespace, zone string, earlier *workload.Copy, data map[string]string,
) error {
	api, name := c.Cluster.Core.ConfigMaps(namespace), workload.CopyName(zone)
	object, err := api.Get(ctx, name, metav1.GetOptions{})
	absent := apierrors.IsNotFound(err)
	switch {
	case absent:
		object = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
	case err != nil:
		return fmt.Errorf("reading ConfigMap %s: %w", name, err)
	case earlier != nil && object.ResourceVersion != earlier.Revision:
		return workload.ErrChanged
	case earlier == nil && len(object.Data)+len(object.BinaryData) > 0:
		return fmt.Errorf("ConfigMap %s holds something else; delete or rename it", name)
	}
	labels := map[string]string{}
	maps.Copy(labels, object.Labels)
	maps.Copy(labels, c.Labels)
	labels[workload.CopyLabel] = "true"
	if data == nil {
		delete(labels, workload.CopyLabel)
	}
	object.Labels, object.Data = labels, data
	if absent {
		_, err = api.Create(ctx, object, metav1.CreateOptions{FieldManager: workload.FieldManager})
	} else {
		_, err = api.Update(ctx, object, metav1.UpdateOptions{FieldManager: workload.FieldManager})
	}
	if err = asErrChanged(err); err != nil && !errors.Is(err, workload.ErrChanged) {
		return fmt.Errorf("writing ConfigMap %s: %w", name, err)
	}
	return err
}

// Workload reads a zone's workload from the API server. It returns nil if that does not exist.
func (c *Copies) Workload(ctx context.Context, namespace, zone string) (*workload.Workload, error) {
	return c.Cluster.GetWorkload(ctx, namespace, zone)
}

// Pod reads a pod from the API server. It returns nil if that does not exist.
func (c *Copies) Pod(ctx context.Context, namespace, name string) (*workload.Pod, error) {
	return c.Cluster.GetPod(ctx, namespace, name)
}

// Orphan deletes the version of the workload that was copied, and leaves its pods and claims.
func (c *Copies) Orphan(ctx context.Context, stored *workload.Copy) error {
	return asErrChanged(c.Adapter.Orphan(ctx, stored))
}

// Create makes the workload from its copy, unless someone else has just made one.
func (c *Copies) Create(ctx context.Context, stored *workload.Copy) error {
	err := c.Adapter.Create(ctx, stored, metav1.CreateOptions{FieldManager: workload.FieldManager})
	if apierrors.IsAlreadyExists(err) {
		return workload.ErrChanged
	}
	return err
}

// RestoreManagers gives a workload that Create has made the managedFields of its copy.
func (c *Copies) RestoreManagers(ctx context.Context, stored *workload.Copy) (err error) {
	// The workload's controller writes its status several times just now.
	for range writeAttempts {
		if err = c.Adapter.RestoreManagers(ctx, stored); !apierrors.IsConflict(err) {
			break
		}
	}
	return asErrChanged(err)
}
