package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/workload"
)

// explainStaleClaims adds the cause to each reason about a pod that is missing because of its PersistentVolumeClaim.
func (state *clusterState) explainStaleClaims(ctx context.Context, snap *group.Snapshot, g *status.Group) {
	for i := range g.Reasons {
		why := &g.Reasons[i]
		name, isPod := strings.CutPrefix(why.Object, "pod/")
		z, pod := snap.Find(name)
		if !isPod || z == nil || pod != nil {
			continue
		}
		claims := state.protectedStaleClaims(ctx, z, name)
		if len(claims) == 0 {
			continue
		}
		why.Message += fmt.Sprintf("; Kubernetes creates it only once PersistentVolumeClaim %s of the earlier pod "+
			"is deleted, which the label %s forbids", strings.Join(claims, " and "), settings.KeyNoDelete)
		why.Next = fmt.Sprintf("To let the old data go: kubectl label -n %s pvc %s %s- . "+
			"To keep it for the new pod, remove the claim's ownerReferences.",
			z.Namespace, strings.Join(claims, " "), settings.KeyNoDelete)
		if i == 0 {
			g.Cause = why.Message
		}
	}
}

// protectedStaleClaims names the claims of a missing pod that no-delete keeps from the garbage collector. Under
// whenScaled: Delete, a pod that is scaled away becomes the owner of its claims.
func (state *clusterState) protectedStaleClaims(ctx context.Context, z *group.Zone, pod string) (names []string) {
	isEarlierPod := func(owner metav1.OwnerReference) bool { return owner.Kind == "Pod" && owner.Name == pod }
	for _, name := range z.ClaimNames(workload.OrdinalOf(pod)) {
		claim, err := state.core.PersistentVolumeClaims(z.Namespace).Get(ctx, name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
		case apierrors.IsForbidden(err):
			state.warnForbidden(kube.Permission{Verbs: "get", Resource: "persistentvolumeclaims"},
				"a volume claim that keeps a pod from being created is not named")
		case err != nil:
			state.warn(fmt.Sprintf("PersistentVolumeClaims are left out: %v.", err))
		case settings.Guards(claim.Labels[settings.KeyNoDelete]) && slices.ContainsFunc(claim.OwnerReferences, isEarlierPod):
			names = append(names, name)
		}
	}
	return names
}
