package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/workload/adapters"
)

// kindsInLedgers returns the other kinds that the ledgers list, if the user may read those.
func (s *session) kindsInLedgers(ctx context.Context) ([]string, error) {
	listed, err := list(ctx, s.core.ConfigMaps(s.namespace).List,
		metav1.ListOptions{LabelSelector: ledgerstore.OtherKindsLabel}, func(object *corev1.ConfigMap) []string {
			content, _, _ := ledgerstore.Decode(object.Data) // Its group reports a ledger that cannot be read.
			return content.OtherKinds()
		})
	if err != nil && !apierrors.IsForbidden(err) { // warnOfUnreadKinds notices where that matters.
		return nil, fmt.Errorf("listing ledgers: %w", err)
	}
	return slices.Concat(listed...), nil
}

// readOtherKinds reads the workloads of the kinds that --workloads names, and of those that a ledger lists.
func (state *clusterState) readOtherKinds(ctx context.Context) error {
	listed, err := state.kindsInLedgers(ctx)
	if err != nil {
		return err
	}
	for _, name := range state.otherKinds {
		if err := state.readKind(ctx, name); err != nil {
			return fmt.Errorf("--workloads: %w", err)
		}
	}
	for _, name := range listed {
		// The zones of a kind whose CRD was removed are deleted.
		if err := state.readKind(ctx, name); err != nil && !errors.Is(err, discovery.ErrNotServed) {
			return err
		}
	}
	return nil
}

// otherKind returns the adapter of a kind, as a user writes it.
func (s *session) otherKind(name string) discovery.OptionalAdapter {
	return adapters.For(s.references.Scalable(s.metadata, name), s.dynamic)
}

func (state *clusterState) readKind(ctx context.Context, name string) error {
	kind := state.otherKind(name)
	err := kind.Resolve(ctx)
	resource := kind.Resource()
	if state.kindsRead[resource.String()] || resource == workload.StatefulSets {
		return nil
	}
	state.kindsRead[resource.String()] = true
	if err != nil {
		return err
	}
	workloads, err := list(ctx, kind.Source(state.namespace).List, metav1.ListOptions{},
		func(object runtime.Object) *workload.Workload { return kind.Convert(ctx, object) })
	if apierrors.IsForbidden(err) {
		delete(state.kindsRead, resource.String())
		state.noteForbidden(kube.Permission{Verbs: "list", Group: resource.Group, Resource: resource.Resource},
			"the zones of that kind are left out")
		return nil
	}
	if err != nil {
		return fmt.Errorf("listing %s: %w", resource, err)
	}
	state.cluster.OtherKinds = append(state.cluster.OtherKinds, kind)
	state.cluster.ReplaceWorkloadsOf(resource, state.namespace, workloads)
	return nil
}

// warnOfUnreadKinds keeps a command from taking a zone for deleted when it has merely not read the zone's kind.
func (state *clusterState) warnOfUnreadKinds(keys []group.Key) {
	for _, key := range keys {
		for _, kind := range state.guard.Peek(key).Ledger.OtherKinds() {
			if !state.kindsRead[kind] {
				state.warn(fmt.Sprintf("Some zones are %s, which were not read, so they show as deleted. "+
					"Give --workloads=%s, as a user who may list them.", kind, kind))
			}
		}
	}
}
