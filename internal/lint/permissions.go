package lint

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/certs"
	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/zpdb"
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
}

func (l *Linter) checkPermissions(ctx context.Context, n *namespace) {
	served := slices.ContainsFunc(n.sets.sorted(), func(s located[statefulSet]) bool { return s.object.served() })
	operators := l.operatorsOf(n)
	if len(operators) == 0 && served && l.live != nil {
		l.report(Warning, CheckPermissions, Origin{Namespace: n.name},
			"found no Deployment of the operator for this namespace, "+
				"so its permissions were not checked; name its account with --service-account")
	}
	for _, o := range operators {
		if !served && o.Namespace != n.name {
			continue
		}
		if err := l.checkRequirements(ctx, n, o); err != nil {
			l.report(Warning, CheckPermissions, o.Origin,
				"the permissions of the account %s were not checked: %v", o.account, err)
			continue
		}
		l.checkNodeLeases(ctx, n, o)
	}
}

// checkRequirements reports the missing permissions. It stops at the first permission that it cannot check.
func (l *Linter) checkRequirements(ctx context.Context, n *namespace, o operator) error {
	for _, required := range l.requirements(ctx, n, o.flags) {
		missing, err := l.missingVerbs(ctx, o.account, required.Permission)
		if err != nil {
			return err
		}
		if missing != "" {
			required.Verbs = missing
			l.report(required.severity, CheckPermissions, o.Origin, "the account %s lacks %s (%s), so %s; grant it",
				o.account, required.Permission, scopeOf(required.Permission), required.consequence)
		}
	}
	return nil
}

func scopeOf(permission kube.Permission) string {
	if permission.Namespace == "" {
		return "cluster-wide"
	}
	return "namespace " + permission.Namespace
}

func (l *Linter) missingVerbs(ctx context.Context, account Account, permission kube.Permission) (string, error) {
	allows := l.granted
	if l.live != nil {
		allows = l.live.allows
	}
	var missing []string
	for verb := range strings.FieldsSeq(permission.Verbs) {
		permission.Verbs = verb
		allowed, err := allows(ctx, account, permission)
		if err != nil {
			return "", err
		}
		if !allowed {
			missing = append(missing, verb)
		}
	}
	return strings.Join(missing, " "), nil
}

// requirements lists the permissions that the operator needs. It leaves out those that it works well without.
func (l *Linter) requirements(ctx context.Context, n *namespace, flags *config.Config) (all []requirement) {
	add := func(severity Severity, verbs, apiGroup, resource, namespace, name, consequence string) {
		permission := kube.Permission{Verbs: verbs, Group: apiGroup, Resource: resource, Namespace: namespace, Name: name}
		all = append(all, requirement{permission, severity, consequence})
	}
	scope := n.name
	if slices.Contains(flags.Kubernetes.Namespaces, "") {
		scope = ""
	}
	add(Error, "get list watch", appsv1.GroupName, "statefulsets", scope, "", "the operator does nothing")
	add(Error, "get list watch", "", "pods", scope, "", "the operator does nothing")
	add(errorIf(len(n.budgets) > 0), "list watch", zpdb.Resource.Group, zpdb.Resource.Resource, scope, "",
		"restarts and evictions wait wherever that CRD is installed")
	for _, set := range n.sets.sorted() {
		if ref := set.object.Mirror; !ref.IsZero() {
			found := l.inspect(ctx, n, ref)
			all = append(all, requirement{found.Read, Error, ref.String() + " cannot be mirrored"})
			if set.object.WriteBack && !flags.DryRun {
				all = append(all, requirement{found.Write, Warning, "the status of " + ref.String() + " is not written"})
			}
		}
	}
	if flags.DryRun {
		return all
	}
	add(Error, "patch", appsv1.GroupName, "statefulsets", n.name, "", "nothing is scaled")
	add(Error, "update", appsv1.GroupName, "statefulsets/status", n.name, "", "no rollout is marked complete")
	add(Error, "delete", "", "pods", n.name, "", "nothing is rolled")
	home := flags.Kubernetes.Home
	if flags.LeaderElect {
		add(Error, "get create update", "", "configmaps", n.name, "", "nothing is restarted, evicted or scaled down")
		add(Error, "create", "coordination.k8s.io", "leases", home, "", "no replica can be elected")
		add(Error, "get update", "coordination.k8s.io", "leases", home, "echelon", "no replica can be elected")
	} else {
		add(Warning, "get create update", "", "configmaps", n.name, "",
			"a restart of the operator forgets its claims and pauses")
	}
	if tls := flags.TLS; tls.Enabled && tls.SelfSigned {
		add(Error, "create", "", "secrets", home, "", "the webhooks get no certificate")
		add(Error, "get update", "", "secrets", home, tls.SecretName, "the webhooks get no certificate")
		if tls.InjectCA {
			all = append(all, l.requirementsToInjectCA(home)...)
		}
	}
	return all
}

// requirementsToInjectCA requires patch on each webhook configuration by name, since a role may grant only that.
func (l *Linter) requirementsToInjectCA(home string) (all []requirement) {
	add := func(verbs string, kind schema.GroupKind, name string) {
		permission := kube.Permission{Verbs: verbs, Group: kind.Group, Resource: resourceOf(kind).Resource, Name: name}
		all = append(all, requirement{permission, Error, "the API server cannot trust the webhooks"})
	}
	for _, kind := range []schema.GroupKind{kindValidating, kindMutating} {
		add("list watch", kind, "")
		for _, configuration := range l.webhooks.sorted() {
			labels := configuration.object.Labels
			if configuration.Kind == kind.Kind && labels[certs.LabelInject] == "true" && labels[certs.LabelNamespace] == home {
				add("patch", kind, configuration.Name)
			}
		}
	}
	return all
}

// operatorsOf finds the operators that serve a namespace.
func (l *Linter) operatorsOf(n *namespace) (serving []operator) {
	if l.Account != (Account{}) {
		origin := Origin{Namespace: l.Account.Namespace, Kind: "ServiceAccount", Name: l.Account.Name}
		return []operator{{origin, l.Account, &config.Config{}}}
	}
	return slices.DeleteFunc(slices.Clone(l.deployedOperators()), func(o operator) bool {
		return !slices.Contains(o.flags.Kubernetes.Namespaces, n.name) && o.flags.Kubernetes.Namespaces[0] != ""
	})
}

// deployedOperators returns the operators among the Deployments that were read.
func (l *Linter) deployedOperators() []operator {
	if l.operators == nil {
		l.operators = []operator{}
		for _, name := range l.names() {
			for _, deployment := range l.namespaces[name].deployments.sorted() {
				l.findOperator(deployment)
			}
		}
	}
	return l.operators
}

// findOperator records a Deployment as an operator if it has an operator's image.
func (l *Linter) findOperator(deployment located[appsv1.Deployment]) {
	pod := deployment.object.Spec.Template.Spec
	for _, container := range pod.Containers {
		if program, _ := OperatorImage(container.Image); program == "" {
			continue
		}
		flags, err := config.Parse(arguments(container, deployment.Namespace), io.Discard)
		if err != nil {
			l.report(Warning, CheckPermissions, deployment.Origin,
				"its permissions were not checked, because Echelon would refuse its flags: %s", display.Truncate(err.Error()))
		} else if !flags.Version {
			flags.Kubernetes.Home = cmp.Or(flags.Kubernetes.Home, deployment.Namespace)
			account := Account{deployment.Namespace, cmp.Or(pod.ServiceAccountName, "default")}
			l.operators = append(l.operators, operator{deployment.Origin, account, flags})
		}
	}
}

// arguments returns a container's arguments, and expands the variables whose values the manifest shows.
func arguments(container corev1.Container, namespace string) []string {
	var variables []string
	for _, env := range container.Env {
		if from := env.ValueFrom; from == nil {
			variables = append(variables, "$("+env.Name+")", env.Value)
		} else if from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace" {
			variables = append(variables, "$("+env.Name+")", namespace)
		}
	}
	args := slices.Concat(container.Command[min(1, len(container.Command)):], container.Args)
	for i, arg := range args {
		args[i] = strings.NewReplacer(variables...).Replace(arg)
	}
	return args
}
