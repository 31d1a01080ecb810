package lint

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// This file finds what would keep the checks of a RolloutGroup from running.

// rolloutGroupRoute is the path at which the operator validates and approves RolloutGroups.
const rolloutGroupRoute = "/admission/rollout-group"

// checkTargets finds a named port or a container that the pods do not have.
func (l *Linter) checkTargets(origin Origin, check *rolloutgroup.Check, members []located[statefulSet]) {
	for _, set := range members {
		pod := set.object.raw.Spec.Template.Spec
		var containers, ports []string
		for _, container := range slices.Concat(pod.Containers, pod.InitContainers) {
			containers = append(containers, container.Name)
			for _, port := range container.Ports {
				if port.Name != "" {
					ports = append(ports, port.Name)
				}
			}
		}
		lacks := func(field, what, name string, candidates []string, advice string) {
			l.report(errorIf(!set.object.mayGetSidecars()), CheckRolloutGroup, origin,
				"%s.%s: the pod template of %s has no %s named %s, so the check fails; %s",
				check.Purpose, field, display.Truncate(set.Name), what, name, suggestionOr(name, candidates, advice))
		}
		if check.HTTP != nil && workload.PodOf(&corev1.Pod{Spec: pod}).Port(check.HTTP.Port) == 0 {
			lacks("http.port", "port", check.HTTP.Port.StrVal, ports, "give the name of a container's port, or its number")
		}
		if check.Exec != nil && check.Exec.Container != "" && !slices.Contains(containers, check.Exec.Container) {
			lacks("exec.container", "container", check.Exec.Container, containers, "it has "+abbreviateNames(containers))
		}
	}
}

// mayGetSidecars reports whether the pod template asks a webhook, such as a service mesh's, to inject something.
func (s statefulSet) mayGetSidecars() bool {
	template := s.raw.Spec.Template
	keys := slices.AppendSeq(slices.Collect(maps.Keys(template.Labels)), maps.Keys(template.Annotations))
	return slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(key, "inject") })
}

func (l *Linter) checkQuery(n *namespace, origin Origin, check *rolloutgroup.Check) {
	for _, o := range l.operatorsOf(n) {
		if check.Query != "" && o.lacksPrometheus() {
			l.report(Error, CheckRolloutGroup, origin, "%s.query: the operator, %s, has no -prometheus.url, "+
				"so the check fails; set that flag", check.Purpose, o.Object())
		}
	}
}

func (l *Linter) checkSecret(ctx context.Context, origin Origin, check *rolloutgroup.Check) {
	if check.HTTP == nil || check.HTTP.SecretName == "" {
		return
	}
	name := check.HTTP.SecretName
	_, found := l.present[identity{origin.Namespace, settings.Ref{Kind: "Secret", Name: name}.Canonical()}]
	if l.live != nil {
		_, err := l.live.Core.Secrets(origin.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			l.report(Warning, CheckRolloutGroup, origin, "whether the Secret %s exists was not checked: %v", name, err)
			return
		}
		found = err == nil
	}
	if !found {
		l.report(errorIf(l.live != nil), CheckRolloutGroup, origin, "%s.http.secretName: the Secret %s %s, and without it "+
			"the check fails; create it in the RolloutGroup's namespace", check.Purpose, name, l.notFoundText())
	}
}

// checkAdmission finds a RolloutGroup whose writes reach no operator.
func (l *Linter) checkAdmission(ctx context.Context, n *namespace, g located[*rolloutgroup.Group]) {
	acting, knowable := l.actingFor(n)
	if !knowable || n.unlisted[kindValidating.Kind] {
		return
	}
	cause := "a webhook that calls " + rolloutGroupRoute + " for this namespace " + l.notFoundText()
	if !anyListens(acting) {
		cause = "the operator, " + acting[0].Object() + ", has no -server-tls.enabled"
	} else if len(l.callersOf(ctx, n, rolloutGroupRoute)) > 0 {
		return
	}
	consequence := "whoever may write a RolloutGroup can do as much as by writing the StatefulSets"
	needsApproval := slices.ContainsFunc(g.object.Checks(), (*rolloutgroup.Check).NeedsApproval)
	if needsApproval {
		consequence = "its checks with exec or secretName do not run, and " + consequence
	}
	l.report(errorIf(needsApproval && (l.live != nil || !anyListens(acting))), CheckWebhook, g.Origin,
		"%s, so %s; install the operator's webhooks, as the chart's webhooks.rolloutGroupValidation does", cause, consequence)
}

// requirementsOfRolloutGroups lists nothing for a namespace without any, since the operator runs well without them.
func (l *Linter) requirementsOfRolloutGroups(
	ctx context.Context, n *namespace, o operator, watched string,
) (all []requirement) {
	acts := !o.flags.DryRun
	for _, g := range n.rolloutGroups.sorted() {
		name := g.object.String()
		all = append(all,
			requirement{on("list watch", rolloutGroupResource, watched, ""), Error, "RolloutGroups have no effect", true},
			requirement{on("update", "rolloutgroups/status."+kindRolloutGroup.Group, n.name, ""), Error,
				"RolloutGroups get no status", acts},
			requirement{on("create", "subjectaccessreviews.authorization.k8s.io", "", ""), Error,
				"the webhook refuses every RolloutGroup", acts && len(l.callersOf(ctx, n, rolloutGroupRoute)) > 0},
			requirement{on("list watch", "nodes", "", ""), Warning,
				"a pod of " + name + " has a known zone only if it carries the topologyKey itself", g.object.TopologyKey != ""})
		for _, check := range g.object.Checks() {
			all = append(all, requirementsOfCheck(n, o, name, check)...)
		}
	}
	return all
}

func requirementsOfCheck(n *namespace, o operator, group string, check *rolloutgroup.Check) []requirement {
	if o.flags.DryRun || !check.NeedsApproval() {
		return nil
	}
	const unapproved = "no check with exec or secretName is approved"
	home, key := o.flags.Kubernetes.Home, o.flags.ApprovalKeySecret // Both are unknown under --service-account.
	all := []requirement{
		{on("create", "pods/exec", n.name, ""), Error,
			"the commands of " + group + " cannot run (the chart's rolloutGroups.exec)", check.Exec != nil},
		{on("create", "secrets", home, ""), Error, unapproved, key != ""},
		{on("get", "secrets", home, key), Error, unapproved, key != ""},
	}
	if check.HTTP != nil {
		secret := check.HTTP.SecretName
		all = append(all, requirement{on("get", "secrets", n.name, secret), Error,
			group + " cannot use the Secret " + secret + " (the chart's rolloutGroups.secrets)", true})
	}
	return all
}
