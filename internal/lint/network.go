package lint

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/settings"
)

// podCallURLs returns the URLs at which the operator calls the pods, keyed by the annotation that gives the port.
func (s statefulSet) podCallURLs() map[string]string {
	urls := map[string]string{settings.KeyPreparePort: s.PrepareURL, settings.KeyDelayURL: s.DelayURL}
	for _, hook := range s.HookURLs() {
		urls[hook.Key] = hook.URL
	}
	maps.DeleteFunc(urls, func(_, address string) bool { return address == "" })
	return urls
}

// checkPorts only warns, since a container can listen on a port that it does not declare.
func (l *Linter) checkPorts(set located[statefulSet]) {
	var declared []string
	pod := set.object.raw.Spec.Template.Spec
	for _, container := range slices.Concat(pod.Containers, pod.InitContainers) {
		for _, port := range container.Ports {
			declared = append(declared, strconv.Itoa(int(port.ContainerPort)))
		}
	}
	urls := set.object.podCallURLs()
	for _, key := range slices.Sorted(maps.Keys(urls)) {
		address, err := url.Parse(urls[key])
		if err != nil {
			continue // It is already reported as an invalid setting.
		}
		port := cmp.Or(address.Port(), map[string]string{"http": "80", "https": "443"}[address.Scheme])
		if !slices.Contains(declared, port) {
			l.report(Warning, CheckPort, set.Origin,
				"annotation %s: pods are called on port %s, which no container has (they have %s); "+
					"calls go straight to the pod, so name the container's port and not the Service's",
				key, port, cmp.Or(display.Truncate(strings.Join(declared, ", ")), "none"))
		}
	}
}

func (l *Linter) checkService(n *namespace, set located[statefulSet]) {
	s := set.object
	if s.Service == "" || !s.served() || n.unlisted[kindService.Kind] {
		return
	}
	called := len(s.podCallURLs()) > 0
	switch service, found := n.services[s.Service]; {
	case !found:
		l.report(errorIf(called && l.live != nil), CheckService, set.Origin,
			"spec.serviceName: the Service %s %s, and without it the pods have no DNS names; %s",
			display.Truncate(s.Service), l.notFoundText(),
			suggestionOr(s.Service, slices.DeleteFunc(n.services.names(), n.isGoverningService),
				"add a headless Service of that name"))
	case !called:
	case !labels.SelectorFromSet(service.object.Spec.Selector).Matches(labels.Set(s.raw.Spec.Template.Labels)):
		l.report(Error, CheckService, set.Origin, "spec.serviceName: the Service %s does not select these pods, "+
			"so they have no DNS names to be called on; correct its selector", s.Service)
	case service.object.Spec.ClusterIP != corev1.ClusterIPNone:
		l.report(Warning, CheckService, set.Origin, "spec.serviceName: the Service %s is not headless, "+
			"so the pods may have no DNS names to be called on; set its clusterIP to None", s.Service)
	}
}

// isGoverningService reports whether a StatefulSet has the Service as its serviceName. Such a Service belongs to
// another zone, so it is not suggested for this one.
func (n *namespace) isGoverningService(service string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(n.sets)), func(set located[statefulSet]) bool {
		return set.object.Service == service
	})
}
