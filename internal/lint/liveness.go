package lint

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/liveness"
	"echelon.dev/echelon/internal/settings"
)

// checkNodeLeases reports what the operator cannot notice if it may not read the nodes' Leases. This is only a warning,
// because the operator runs without them.
func (l *Linter) checkNodeLeases(ctx context.Context, n *namespace, o operator) {
	switch missing, err := l.lacking(ctx, o.account, liveness.LeasePermission); {
	case err != nil:
		l.report(Warning, CheckPermissions, o.Origin, "whether the account %s may read the nodes' Leases was not checked: %v",
			o.account, err)
	case missing.Verbs != "":
		l.report(Warning, CheckPermissions, o.Origin,
			"the account %s lacks %s (%s), so the operator notices a dead node only by "+
				"repeating its pods' readiness probes; grant it, as the chart's rbac.readNodeLeases does",
			o.account, missing, scopeOf(missing))
		l.checkProbes(n, o.account)
	}
}

// checkProbes reports each group that has no probe to make up for the Leases, at its first zone without one.
func (l *Linter) checkProbes(n *namespace, account Account) {
	reported := map[string]bool{}
	for _, set := range n.sets.sorted() {
		name := set.object.Group
		cause, remedy := set.object.whyNotProbed()
		if name == "" || set.object.Unnumbered || cause == "" || reported[name] {
			continue
		}
		reported[name] = true
		l.report(Warning, CheckPermissions, set.Origin, "nothing tells the operator of a dead node in group %s: %s, and the "+
			"account %s may not read the Leases in %s. A dead node's pods are believed Ready for some 50 s, in which "+
			"a second zone can be taken down; grant the permission, or %s",
			display.Truncate(name), cause, account, corev1.NamespaceNodeLease, remedy)
	}
}

// whyNotProbed returns empty strings if the operator repeats a readiness probe on the StatefulSet's pods.
func (s statefulSet) whyNotProbed() (cause, remedy string) {
	switch {
	case !slices.ContainsFunc(s.raw.Spec.Template.Spec.Containers, hasRepeatableProbe):
		return "these pods have no HTTP, TCP or gRPC readiness probe", "add such a probe"
	case s.SkipProbes:
		return "the annotation " + settings.KeyVerifyPeers + " turns the probes off", "remove the annotation"
	}
	return "", ""
}

func hasRepeatableProbe(container corev1.Container) bool {
	probe := container.ReadinessProbe
	return probe != nil && (probe.HTTPGet != nil || probe.TCPSocket != nil || probe.GRPC != nil)
}
