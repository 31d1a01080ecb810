package lint

import (
	"cmp"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/settings"
)

func (l *Linter) checkAutoscalers(ctx context.Context, n *namespace) {
	mirrored, zones := map[settings.Ref]bool{}, map[settings.Ref]located[statefulSet]{}
	for _, set := range n.sets {
		mirrored[n.referenceOf(set.object).Canonical()] = true
		zones[set.object.AsReference()] = set
	}
	first := map[settings.Ref]located[autoscaler]{}
	for _, a := range n.autoscalers.sorted() {
		owner := metav1.GetControllerOfNoCopy(&a.object.Metadata)
		if owner != nil && n.autoscalers[owner.Kind+"/"+owner.Name].Name != "" {
			continue // KEDA created this HPA, so any mistake is reported on the ScaledObject.
		}
		target := a.object.Spec.Target
		if a.Kind == kindScaledObject.Kind {
			target.APIVersion = cmp.Or(target.APIVersion, "apps/v1")
			target.Kind = cmp.Or(target.Kind, kindDeployment.Kind)
		}
		ref := settings.Ref{Group: schema.FromAPIVersionAndKind(target.APIVersion, target.Kind).Group,
			Kind: display.Truncate(target.Kind), Name: target.Name}
		set, isSet := zones[ref.Canonical()]
		switch {
		case isSet && set.object.Managed():
			l.report(Error, CheckAutoscaler, a.Origin, "spec.scaleTargetRef: %s takes its replicas from %s, "+
				"so the two would undo each other; aim the autoscaler at what the %s follows",
				ref, set.object.scaledBy(), set.Kind)
		case mirrored[ref.Canonical()] || isKind(ref, kindTemplate):
			l.checkSelector(ctx, n, a.Origin, ref)
			if other, taken := first[ref.Canonical()]; !taken {
				first[ref.Canonical()] = a
			} else if !a.object.adopts(other.Origin) {
				l.report(Warning, CheckAutoscaler, a.Origin, "spec.scaleTargetRef: %s scales %s too, and two autoscalers "+
					"cannot share a target; keep one, and give it the metrics of both", other.Object(), ref)
			}
		}
	}
}

// adopts reports whether a ScaledObject is to take over an HPA that exists, in place of making its own.
func (a autoscaler) adopts(other Origin) bool {
	return a.Metadata.Annotations["scaledobject.keda.sh/transfer-hpa-ownership"] == "true" &&
		other.Kind == kindHPA.Kind && other.Name == a.Spec.Advanced.HPA.Name
}

// checkSelector checks that an autoscaler's target has a selector. Without one, the HPA
// controller computes no metric of any type.
func (l *Linter) checkSelector(ctx context.Context, n *namespace, autoscaler Origin, ref settings.Ref) {
	found := l.inspect(ctx, n, ref)
	fix := "have its CRD's labelSelectorPath point at one"
	if isKind(ref, kindTemplate) {
		fix = "set its spec.labelSelector to the pods of one zone, such as name=ingester-zone-a"
	}
	switch _, served, defined := l.definitionOf(ref); {
	case found.Forbidden:
		l.report(Warning, CheckAutoscaler, autoscaler, "%s was not checked, because you lack %s", ref, found.Read)
		return
	case !found.Known:
		l.report(errorIf(l.live != nil), CheckAutoscaler, autoscaler, "spec.scaleTargetRef: %s %s, or has no /scale",
			ref, l.notFoundText())
		return
	case l.live != nil:
	case isKind(ref, kindTemplate):
		found.Selector = n.templates[ref.Name].object.Spec.LabelSelector
	case !defined || served.Scale == nil || served.Scale.LabelSelectorPath != "":
		return // Only a live cluster shows the selector.
	}
	switch selector, err := labels.Parse(found.Selector); {
	case err != nil:
		l.report(Error, CheckAutoscaler, autoscaler,
			"spec.scaleTargetRef: the selector %q of %s does not parse, so the autoscaler never scales; %s",
			display.Truncate(found.Selector), ref, fix)
	case selector.Empty():
		l.report(Error, CheckAutoscaler, autoscaler,
			"spec.scaleTargetRef: %s has no selector, so the autoscaler never scales; %s", ref, fix)
	}
}
