package lint

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/workload"
)

// prepareRoute is the path at which the operator checks the writes that can remove a StatefulSet's pods.
const prepareRoute = "/admission/prepare-downscale"

// webhookConfiguration is a mutating or a validating configuration. The fields that lint reads are the same in both.
type webhookConfiguration struct {
	metav1.ObjectMeta `json:"metadata"`
	Webhooks          []admissionv1.MutatingWebhook `json:"webhooks"`
}

// routeEntry is a mutating webhook that calls prepareRoute, with the origin of its configuration.
type routeEntry = located[admissionv1.MutatingWebhook]

// checkWebhooks finds the zones whose creation does not reach the operator.
// It only warns, since rollout-operator's stock configuration sends updates alone.
func (l *Linter) checkWebhooks(ctx context.Context, n *namespace) {
	zones := slices.DeleteFunc(n.sets.sorted(), func(s located[statefulSet]) bool {
		return s.object.Unnumbered || !s.object.ScaledOrGuarded()
	})
	if len(zones) == 0 || n.unlisted[kindMutating.Kind] {
		return
	}
	entries := l.routeEntriesFor(ctx, n)
	var unrouted []string
	updatesOnly := map[Origin][]string{} // by configuration
	for _, zone := range zones {
		if _, found := entrySending(entries, admissionv1.Create, zone.object); found {
			continue
		}
		if entry, found := entrySending(entries, admissionv1.Update, zone.object); found {
			updatesOnly[entry.Origin] = append(updatesOnly[entry.Origin], zone.Name)
		} else {
			unrouted = append(unrouted, zone.Name)
		}
	}
	for configuration, names := range updatesOnly {
		l.report(Warning, CheckWebhook, configuration, "it sends updates of StatefulSets to %s, but no webhook sends "+
			"their creation, so creating %s in namespace %s again over running pods can remove those pods unprepared; "+
			"add a webhook for CREATE, as the chart's webhooks.createOverPods does",
			prepareRoute, abbreviateNames(names), display.Truncate(n.name))
	}
	// Manifests may be only a part of a cluster.
	if len(unrouted) > 0 && l.live != nil {
		l.report(Warning, CheckWebhook, Origin{Namespace: n.name}, "no MutatingWebhookConfiguration sends writes of %s "+
			"to %s, so a downscale by hand or a creation over running pods removes pods unprepared; "+
			"install the operator's webhooks for this namespace", abbreviateNames(unrouted), prepareRoute)
	}
}

// routeEntriesFor returns the entries that select the namespace, or may do so.
func (l *Linter) routeEntriesFor(ctx context.Context, n *namespace) (entries []routeEntry) {
	for _, configuration := range l.webhooks.sorted() {
		for _, webhook := range configuration.object.Webhooks {
			if configuration.Kind == kindMutating.Kind && pathOf(webhook.ClientConfig) == prepareRoute &&
				l.maySelect(ctx, webhook.NamespaceSelector, n) {
				entries = append(entries, routeEntry{configuration.Origin, webhook})
			}
		}
	}
	return entries
}

func pathOf(client admissionv1.WebhookClientConfig) string {
	if client.Service != nil {
		return ptr.Deref(client.Service.Path, "")
	}
	address, err := url.Parse(ptr.Deref(client.URL, ""))
	if err != nil {
		return ""
	}
	return address.Path
}

// entrySending finds an entry that sends the operation on the StatefulSet. It assumes that matchConditions are met.
func entrySending(entries []routeEntry, operation admissionv1.OperationType, set statefulSet) (routeEntry, bool) {
	sends := func(rule admissionv1.RuleWithOperations) bool {
		return listsOrAny(rule.Operations, operation) && covers(rule.Rule, set.Workload)
	}
	for _, entry := range entries {
		if selectorOf(entry.object.ObjectSelector).Matches(labels.Set(set.raw.Labels)) &&
			slices.ContainsFunc(entry.object.Rules, sends) {
			return entry, true
		}
	}
	return routeEntry{}, false
}

func covers(rule admissionv1.Rule, w *workload.Workload) bool {
	kind, resource := w.Kind(), w.Resource().Resource
	// For webhooks, a wildcard for subresources covers the resource itself too.
	return listsOrAny(rule.APIGroups, kind.Group) && listsOrAny(rule.APIVersions, kind.Version) &&
		sets.New(rule.Resources...).HasAny(resource, resource+"/*", "*", "*/*") &&
		ptr.Deref(rule.Scope, "") != admissionv1.ClusterScope
}

// listsOrAny reports whether a field of a rule has the value or the wildcard.
func listsOrAny[T ~string](listed []T, value T) bool {
	return slices.Contains(listed, value) || slices.Contains(listed, "*")
}

// abbreviateNames lists only the first few names, to keep a message short in a namespace with many zones.
func abbreviateNames(names []string) string {
	const shown = 3
	text := display.Truncate(strings.Join(names[:min(shown, len(names))], ", "))
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", text, len(names)-shown)
	}
	return text
}
