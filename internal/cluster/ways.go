package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/inplace"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

// This file finds out whether pods can be updated in place.

// Templates reads the pod templates of revisions.
type Templates interface {
	TemplateOf(ctx context.Context, namespace, revision string) (*corev1.PodTemplateSpec, error)
}

// WayFrom returns how the pods of a revision get the workload's newest one.
func (c *Cluster) WayFrom(ctx context.Context, w *workload.Workload, revision string) (ledger.Way, error) {
	change, err := c.changeFrom(ctx, w, revision)
	if cause, ruledOut := errors.AsType[workload.NotInPlaceError](err); ruledOut {
		return ledger.Way{Replace: string(cause), Forbidden: errors.Is(err, reason.ErrForbidden)}, nil
	}
	return ledger.Way{Disrupts: change.Disrupts}, err
}

func (c *Cluster) changeFrom(ctx context.Context, w *workload.Workload, revision string) (inplace.Change, error) {
	toRead := kube.Permission{
		Verbs: "get", Group: workload.StatefulSets.Group, Resource: "controllerrevisions", Namespace: w.Namespace,
	}
	if err := c.requireForUpdates(ctx, toRead); err != nil {
		return inplace.Change{}, err
	}
	target, err := c.targetFrom(ctx, w, revision)
	if err != nil {
		return inplace.Change{}, err
	}
	change, err := inplace.Compare(target.From, target.To, target.Allowed)
	if err == nil {
		err = c.requireForUpdates(ctx, permissionToMark(w.Namespace))
	}
	if err == nil && change.Resizes {
		err = c.requireResize(ctx, w.Namespace)
	}
	return change, err
}

func (c *Cluster) targetFrom(ctx context.Context, w *workload.Workload, revision string) (inplace.Target, error) {
	template := func(name string) (*corev1.PodTemplateSpec, error) {
		if name == "" {
			return nil, workload.NotInPlace("the pod has no label %s", workload.RevisionLabel)
		}
		found, err := c.Templates.TemplateOf(ctx, w.Namespace, name)
		if apierrors.IsNotFound(err) {
			return nil, workload.NotInPlace("ControllerRevision %s does not exist, so what has changed is unknown", name)
		}
		return found, err
	}
	from, fromErr := template(revision)
	to, toErr := template(w.UpdateRevision)
	return inplace.Target{Revision: w.UpdateRevision, From: from, To: to, Allowed: w.InPlace}, cmp.Or(fromErr, toErr)
}

// requireForUpdates returns a workload.NotInPlaceError if the operator lacks the permission.
func (c *Cluster) requireForUpdates(ctx context.Context, permission kube.Permission) error {
	if !c.Permissions.Missing(ctx, permission) {
		if allowed, err := c.Permissions.Review(ctx, permission); allowed || err != nil {
			return err
		}
		c.Permissions.RecordDenied(permission, "pods are replaced, and not updated in place")
	}
	return errors.Join(reason.ErrForbidden,
		workload.NotInPlace("the operator lacks %s, which the chart's value updateInPlace grants", permission))
}

// requireResize returns a workload.NotInPlaceError unless the cluster can resize pods, and the operator may do so.
func (c *Cluster) requireResize(ctx context.Context, namespace string) error {
	const resize = "pods/resize"
	var served metav1.APIResourceList
	if err := c.Core.RESTClient().Get().AbsPath("/api/v1").Do(ctx).Into(&served); err != nil {
		return err
	}
	if !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == resize }) {
		return workload.NotInPlace("the cluster has no %s, which Kubernetes has from 1.33", resize)
	}
	return c.requireForUpdates(ctx, kube.Permission{Verbs: "patch", Resource: resize, Namespace: namespace})
}
