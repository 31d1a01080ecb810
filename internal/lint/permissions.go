package lint

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/certs"
	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/kube"
)

// Account is a ServiceAccount.
type Account struct{ Namespace, Name string }

func (a Account) String() string { return a.Namespace + ":" + a.Name }

func (a Account) user() string { return "system:serviceaccount:" + a.String() }

func (a Account) groups() []string {
	return []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + a.Namespace}
}

// operator is an installation of Echelon or of rollout-operator.
type operator struct {
	Origin
	account Account
	flags   *config.Config
}

// requirement is a permission that the operator needs, and what happens without it.
type requirement struct {
	kube.Permission
	severity    Severity
	consequence string
	// applies is false if the flags or the settings make the permission unnecessary.
	applies bool
}

func (l *Linter) checkPermissions(ctx context.Context, n *namespace) {
	served := n.hasSet(statefulSet.served)
	for _, o := range l.operatorsOf(n) {
		if !served && o.Namespace != n.name {
			continue
		}
		if err := l.checkRequirements(ctx, n, o); err != nil {
			l.report(Warning, CheckPermissions, o.Origin,
				"the permissions of the account %s were not checked: %v", o.account, err)
		}
	}
}

// checkRequirements reports the missing permissions. It stops at the first permission that it cannot check.
func (l *Linter) checkRequirements(ctx context.Context, n *namespace, o operator) error {
	for _, required := range l.requirements(ctx, n, o) {
		missing, err := l.lacking(ctx, o.account, required.Permission)
		if err != nil {
			return err
		}
		if missing.Verbs != "" {
			l.report(required.severity, CheckPermissions, o.Origin, "the account %s lacks %s (%s), so %s; grant it",
				o.account, missing, scopeOf(missing), required.consequence)
		}
	}
	l.checkNodeLeases(ctx, n, o)
	return nil
}

func scopeOf(permission kube.Permission) string {
	if permission.Namespace == "" {
		return "cluster-wide"
	}
	return "namespace " + permission.Namespace
}

// lacking returns the permission with only the verbs that the account does not have.
func (l *Linter) lacking(ctx context.Context, account Account, permission kube.Permission) (kube.Permission, error) {
	allows := l.granted
	if l.live != nil {
		allows = l.live.allows
	}
	var missing []string
	for verb := range strings.FieldsSeq(permission.Verbs) {
		allowed, err := allows(ctx, account, verb, permission)
		if err != nil {
			return permission, err
		}
		if !allowed {
			missing = append(missing, verb)
		}
	}
	permission.Verbs = strings.Join(missing, " ")
	return permission, nil
}

// requirements lists the permissions that the operator needs. It leaves out those that it works well without, such as
// create and patch on Events.
func (l *Linter) requirements(ctx context.Context, n *namespace, o operator) []requirement {
	watched, flags := n.name, o.flags
	if slices.Contains(flags.Kubernetes.Namespaces, "") {
		watched = ""
	}
	all := slices.Concat(requirementsToWatch(n, watched), l.requirementsToMirror(ctx, n, flags),
		l.requirementsOfRolloutGroups(ctx, n, o, watched), requirementsOfOtherKinds(n, watched, !flags.DryRun),
		requirementsOfVolumes(n, flags), requirementsOfClusters(n))
	if !flags.DryRun {
		all = slices.Concat(all, requirementsToWrite(n, flags), l.requirementsToInjectCA(flags))
	}
	return slices.DeleteFunc(all, func(r requirement) bool { return !r.applies })
}

// on makes a permission from a resource as kubectl writes it, such as statefulsets.apps.
func on(verbs, resource, namespace, name string) kube.Permission {
	parsed := schema.ParseGroupResource(resource)
	return kube.Permission{Verbs: verbs, Group: parsed.Group, Resource: parsed.Resource, Namespace: namespace, Name: name}
}

func requirementsToWatch(n *namespace, watched string) []requirement {
	return []requirement{
		{on("get list watch", "statefulsets.apps", watched, ""), Error, "the operator does nothing", true},
		{on("get list watch", "pods", watched, ""), Error, "the operator does nothing", true},
		{on("list watch", budgetResource, watched, ""), errorIf(len(n.budgets) > 0),
			"restarts and evictions wait wherever that CRD is installed", true},
	}
}

func (l *Linter) requirementsToMirror(ctx context.Context, n *namespace, flags *config.Config) (all []requirement) {
	for _, set := range n.sets.sorted() {
		if ref := n.referenceOf(set.object); !ref.IsZero() && ref.Cluster == "" {
			found := l.inspect(ctx, n, ref)
			all = append(all,
				requirement{found.Read, Error, ref.String() + " cannot be mirrored", true},
				requirement{found.Write, Warning, "the status of " + ref.String() + " is not written",
					set.object.WriteBack && !flags.DryRun})
		}
	}
	return all
}

func requirementsToWrite(n *namespace, flags *config.Config) []requirement {
	home, selfSigned := flags.Kubernetes.Home, flags.TLS.Enabled && flags.TLS.SelfSigned
	scales := n.hasSet(func(s statefulSet) bool { return s.native() && s.Managed() })
	rolls := n.hasSet(func(s statefulSet) bool { return s.Group != "" && s.OnDelete })
	inPlace := n.hasSet(func(s statefulSet) bool { return s.InPlace != "" })
	const notInPlace = "pods are replaced, and not updated in place"
	return []requirement{
		{on("patch", "statefulsets.apps", n.name, ""), Error, "nothing is scaled", scales},
		{on("patch", "statefulsets.apps", n.name, ""), Warning,
			"the operator cannot annotate the zones, and does not notice a lost ledger after a restart", !scales},
		{on("update", "statefulsets/status.apps", n.name, ""), errorIf(rolls), "no rollout is marked complete", true},
		{on("delete", "pods", n.name, ""), errorIf(rolls), "nothing is rolled", true},
		{on("get", "controllerrevisions.apps", n.name, ""), Warning, notInPlace, inPlace},
		{on("patch", "pods", n.name, ""), Warning, notInPlace, inPlace},
		{on("patch", "pods/resize", n.name, ""), Warning, notInPlace,
			n.hasSet(func(s statefulSet) bool { return s.InPlace.Resources() })},
		{on("get create update", "configmaps", n.name, ""), Error,
			"nothing is restarted, evicted or scaled down", flags.LeaderElect},
		{on("get create update", "configmaps", n.name, ""), Warning,
			"a restart of the operator forgets its claims and pauses", !flags.LeaderElect},
		{on("create", "leases.coordination.k8s.io", home, ""), Error, "no replica can be elected", flags.LeaderElect},
		{on("get update", "leases.coordination.k8s.io", home, "echelon"), Error,
			"no replica can be elected", flags.LeaderElect},
		{on("create", "secrets", home, ""), Error, "the webhooks get no certificate", selfSigned},
		{on("get update", "secrets", home, flags.TLS.SecretName), Error, "the webhooks get no certificate", selfSigned},
	}
}

// requirementsOfOtherKinds lists what the operator needs for each kind that has a zone here.
func requirementsOfOtherKinds(n *namespace, watched string, writes bool) (all []requirement) {
	var seen []schema.GroupResource
	for _, set := range n.sets.sorted() {
		kind := set.object.Resource()
		if set.object.native() || slices.Contains(seen, kind) {
			continue
		}
		seen = append(seen, kind)
		scales := n.hasSet(func(s statefulSet) bool { return s.Resource() == kind && s.Managed() })
		rolls := n.hasSet(func(s statefulSet) bool { return s.Resource() == kind && s.Group != "" && s.OnDelete })
		part := func(subresource string) string { return kind.Resource + "/" + subresource + "." + kind.Group }
		const unknown = "the zones of that kind are not scaled, and count as down under a budget"
		all = append(all,
			requirement{on("get list watch", kind.String(), watched, ""), Error, unknown, true},
			requirement{on("get", part("scale"), n.name, ""), Error, unknown, set.object.Unnumbered},
			requirement{on("patch", part("scale"), n.name, ""), Error, "no zone of that kind is scaled", writes && scales},
			requirement{on("patch", kind.String(), n.name, ""), Warning, "the operator cannot annotate those zones", writes},
			requirement{on("update", part("status"), n.name, ""), Error, "no rollout is marked complete", writes && rolls})
	}
	return all
}

// requirementsToInjectCA requires patch on each webhook configuration by name, since a role may grant only that.
func (l *Linter) requirementsToInjectCA(flags *config.Config) (all []requirement) {
	const consequence = "the API server cannot trust the webhooks"
	injects := flags.TLS.Enabled && flags.TLS.SelfSigned && flags.TLS.InjectCA
	for _, kind := range []schema.GroupKind{kindValidating, kindMutating} {
		resource := resourceOf(kind).GroupResource().String()
		all = append(all, requirement{on("list watch", resource, "", ""), Error, consequence, injects})
		for _, configuration := range l.webhooks.sorted() {
			labels := configuration.object.Labels
			labelled := labels[certs.LabelInject] == "true" && labels[certs.LabelNamespace] == flags.Kubernetes.Home
			all = append(all, requirement{on("patch", resource, "", configuration.Name), Error, consequence,
				injects && labelled && configuration.Kind == kind.Kind})
		}
	}
	return all
}

// operatorsOf finds the operators that serve a namespace.
func (l *Linter) operatorsOf(n *namespace) []operator {
	if l.Account != (Account{}) {
		origin := Origin{Namespace: l.Account.Namespace, Kind: "ServiceAccount", Name: l.Account.Name}
		return []operator{{origin, l.Account, &config.Config{}}}
	}
	return l.deployedFor(n)
}
