package lint

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/settings"
)

// deletesClaims reports whether Kubernetes deletes a pod's volume claims when a downscale removes the pod.
func (s statefulSet) deletesClaims() bool { return s.raw.Spec.ClaimRetention.WhenScaled == "Delete" }

// checkClaims finds the volume claims that Kubernetes is to delete, and that no-delete keeps. Kubernetes creates no pod
// while the claim of that pod's predecessor waits to be deleted.
func (l *Linter) checkClaims(ctx context.Context, n *namespace) {
	if !n.hasSet(statefulSet.deletesClaims) {
		return
	}
	const advice = "The label refuses the garbage collector too, so after a downscale and an upscale the pod is not " +
		"created, and the group's rollouts wait; remove the label, or set whenScaled to Retain"
	guarded := l.guardedClaims(ctx, n)
	for _, set := range n.sets.sorted() {
		if !set.object.deletesClaims() {
			continue
		}
		var claims []string
		for _, template := range set.object.raw.Spec.ClaimTemplates {
			if settings.Guards(template.Labels[settings.KeyNoDelete]) {
				l.report(Warning, CheckClaim, set.Origin, "whenScaled is Delete, but the volume claim template %s has %s. %s",
					display.Truncate(template.Name), settings.KeyNoDelete, advice)
			} else {
				claims = append(claims, claimsOf(template.Name, set.Name, guarded)...)
			}
		}
		if len(claims) > 0 {
			l.report(Warning, CheckClaim, set.Origin, "whenScaled is Delete, but %s is on PersistentVolumeClaim %s. %s",
				settings.KeyNoDelete, abbreviateNames(claims), advice)
		}
	}
}

// claimsOf returns the claims that a StatefulSet makes from a template. Each is named after the template and its pod.
func claimsOf(template, set string, claims []string) []string {
	return slices.DeleteFunc(slices.Clone(claims), func(claim string) bool {
		suffix, found := strings.CutPrefix(claim, template+"-"+set+"-")
		return !found || suffix == "" || strings.Trim(suffix, "0123456789") != ""
	})
}

// guardedClaims names the volume claims that have no-delete.
func (l *Linter) guardedClaims(ctx context.Context, n *namespace) (names []string) {
	if l.live == nil {
		for _, origin := range n.guarded[noDeleteGuard] {
			if origin.Kind == kindClaim.Kind {
				names = append(names, origin.Name)
			}
		}
		return names
	}
	claims, err := l.live.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")).
		Namespace(n.name).List(ctx, metav1.ListOptions{LabelSelector: settings.KeyNoDelete})
	if err != nil {
		l.report(Warning, CheckClaim, Origin{Namespace: n.name, Kind: kindClaim.Kind}, "not checked: %v", err)
		return nil
	}
	for _, claim := range claims.Items {
		if settings.Guards(claim.GetLabels()[settings.KeyNoDelete]) {
			names = append(names, claim.GetName())
		}
	}
	return names
}
