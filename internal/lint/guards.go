package lint

import (
	"context"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"echelon.dev/echelon/internal/settings"
)

// guard is a protection that works only through a webhook.
type guard struct{ route, label, consequence string }

var (
	budgetGuard   = guard{"/admission/pod-eviction", "", "a drain can evict pods of every zone at once"}
	noDeleteGuard = guard{"/admission/no-delete", settings.KeyNoDelete, "anyone can delete it"}
	labelGuards   = []guard{
		{"/admission/no-downscale", settings.KeyNoDownscale, "anyone can scale it down"},
		{prepareRoute, settings.KeyPrepare, "a downscale by hand removes pods unprepared"},
		noDeleteGuard,
		{"/admission/guard-deletes", settings.KeyGuardDeletes, "a delete of a pod ignores the budget"},
	}
)

// subject names the guard on the objects that have it.
func (g guard) subject(objects []string) string {
	names := abbreviateNames(slices.Compact(slices.Sorted(slices.Values(objects))))
	if g.label == "" {
		return names
	}
	return "the label " + g.label + " on " + names
}

// recordGuards notes which guards an object relies on.
func (n *namespace) recordGuards(object *unstructured.Unstructured, origin Origin) {
	if object.GroupVersionKind().GroupKind() == kindBudget {
		n.guarded[budgetGuard] = append(n.guarded[budgetGuard], origin)
	}
	for _, g := range labelGuards {
		if settings.Guards(object.GetLabels()[g.label]) {
			n.guarded[g] = append(n.guarded[g], origin)
		}
	}
}

// checkGuardsAreEnforced finds the guards whose requests reach no operator.
func (l *Linter) checkGuardsAreEnforced(ctx context.Context, n *namespace) {
	acting, knowable := l.actingFor(n)
	if !knowable {
		return
	}
	byRoute := func(a, b guard) int { return strings.Compare(a.route, b.route) }
	for _, g := range slices.SortedFunc(maps.Keys(n.guarded), byRoute) {
		var objects []string
		for _, origin := range n.guarded[g] {
			objects = append(objects, origin.Object())
		}
		switch callers := l.callersOf(ctx, n, g.route); {
		case !anyListens(acting):
			l.reportNoTLS(acting[0], g.subject(objects), g.consequence, callers)
		case len(callers) > 0 || n.unlisted[kindValidating.Kind]:
		case g.route == prepareRoute && l.live != nil: // checkWebhooks reports this.
		default:
			l.report(Warning, CheckWebhook, n.guarded[g][0], "%s is not enforced, because a webhook that calls %s for this "+
				"namespace %s, so %s; install the operator's webhooks", g.subject(objects), g.route, l.notFoundText(),
				g.consequence)
		}
	}
}

// actingFor returns the operators that act on a namespace, and whether a missing webhook is a finding. Manifests
// without the operator may be only a part of a cluster, and shadow mode enforces nothing by design.
func (l *Linter) actingFor(n *namespace) (acting []operator, knowable bool) {
	deployed := l.deployedFor(n)
	acting = slices.DeleteFunc(slices.Clone(deployed), func(o operator) bool { return o.flags.DryRun })
	return acting, len(acting) > 0 || (l.live != nil && len(deployed) == 0)
}

// anyListens reports whether one of the operators serves webhooks. An operator that lint cannot see may do so.
func anyListens(acting []operator) bool {
	return len(acting) == 0 || slices.ContainsFunc(acting, func(o operator) bool { return o.flags.TLS.Enabled })
}

func (l *Linter) reportNoTLS(o operator, subject, consequence string, callers []admissionv1.WebhookClientConfig) {
	called := slices.ContainsFunc(callers, func(client admissionv1.WebhookClientConfig) bool {
		return client.Service != nil && client.Service.Namespace == o.Namespace
	})
	if called {
		l.report(Error, CheckWebhook, o.Origin, "it has no -server-tls.enabled, so every call of the webhook for %s fails; "+
			"set that flag", subject)
		return
	}
	l.report(Warning, CheckWebhook, o.Origin, "it has no -server-tls.enabled, so %s is not enforced, and %s; "+
		"set that flag, and install the operator's webhooks", subject, consequence)
}

// callersOf returns the webhooks that call a route and select the namespace, or may do so.
func (l *Linter) callersOf(ctx context.Context, n *namespace, route string) (all []admissionv1.WebhookClientConfig) {
	for _, configuration := range l.webhooks.sorted() {
		for _, webhook := range configuration.object.Webhooks {
			if pathOf(webhook.ClientConfig) == route && l.maySelect(ctx, webhook.NamespaceSelector, n) {
				all = append(all, webhook.ClientConfig)
			}
		}
	}
	return all
}
