package lint

import (
	"cmp"
	"io"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/display"
)

// operatorContainers returns the containers that have an operator's image.
func operatorContainers(deployment appManifest) []corev1.Container {
	return slices.DeleteFunc(slices.Clone(deployment.Spec.Template.Spec.Containers), func(c corev1.Container) bool {
		program, _ := OperatorImage(c.Image)
		return program == ""
	})
}

// findOperators parses the flags of the operators among the Deployments.
func (l *Linter) findOperators() {
	for _, name := range l.names() {
		for _, deployment := range l.namespaces[name].deployments.sorted() {
			for _, container := range operatorContainers(deployment.object) {
				l.addOperator(deployment, container)
			}
		}
	}
}

func (l *Linter) addOperator(deployment located[appManifest], container corev1.Container) {
	args := arguments(container, deployment.Namespace)
	l.ledgerLabels = append(l.ledgerLabels, located[string]{deployment.Origin, flagValue(args, ledgerLabelsFlag)})
	flags, err := config.Parse(args, io.Discard)
	if err != nil {
		l.flagsUnknown = true
		l.reportFlags(deployment.Origin, container, args, err)
		return
	}
	if !flags.Version {
		flags.Kubernetes.Home = cmp.Or(flags.Kubernetes.Home, deployment.Namespace)
		account := Account{deployment.Namespace, cmp.Or(deployment.object.Spec.Template.Spec.ServiceAccountName, "default")}
		l.operators = append(l.operators, operator{deployment.Origin, account, flags})
	}
}

// reportFlags reports flags that do not parse. That is an error unless the operator may get other arguments than the
// manifest shows.
func (l *Linter) reportFlags(origin Origin, container corev1.Container, args []string, err error) {
	text := display.Truncate(strings.ReplaceAll(err.Error(), "\n", "; "))
	hasVariable := slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, "$(") })
	switch {
	case len(container.Command) > 0 && !isOperatorProgram(path.Base(container.Command[0])):
		l.report(Warning, CheckOperator, origin, "its flags and permissions were not checked, because it is started by %s",
			display.Truncate(container.Command[0]))
	case hasVariable && !strings.HasPrefix(text, "flag provided but not defined"):
		l.report(Warning, CheckOperator, origin, "its flags and permissions were not checked, "+
			"because its arguments have a variable whose value lint cannot see: %s", text)
	default:
		l.report(Error, CheckOperator, origin, "Echelon refuses these arguments, and would exit at its start: %s; "+
			"correct or remove the flag, and lint again to check the permissions", text)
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

// flagValue returns the last value of a flag, even if other arguments do not parse.
func flagValue(args []string, flag string) (value string) {
	for i, arg := range args {
		switch name, text, joined := strings.Cut(arg, "="); {
		case name != flag && name != "-"+flag:
		case joined:
			value = text
		case i+1 < len(args):
			value = args[i+1]
		}
	}
	return value
}

// serves reports whether the operator's flags name the namespace, or all of them.
func (o operator) serves(n *namespace) bool {
	return slices.Contains(o.flags.Kubernetes.Namespaces, n.name) || slices.Contains(o.flags.Kubernetes.Namespaces, "")
}

// deployedFor returns the operators among the Deployments that serve a namespace.
func (l *Linter) deployedFor(n *namespace) []operator {
	return slices.DeleteFunc(slices.Clone(l.operators), func(o operator) bool { return !o.serves(n) })
}

// checkServed finds zones that none of the operators serves.
func (l *Linter) checkServed(n *namespace) {
	if !n.hasSet(statefulSet.served) || len(l.deployedFor(n)) > 0 || l.flagsUnknown || l.Account != (Account{}) {
		return
	}
	if len(l.operators) == 0 {
		if l.live != nil {
			l.report(Warning, CheckPermissions, Origin{Namespace: n.name},
				"found no Deployment of the operator for this namespace, "+
					"so its permissions were not checked; name its account with --service-account")
		}
		return
	}
	// An operator that runs beside the zones is surely meant for them.
	beside := slices.IndexFunc(l.operators, func(o operator) bool { return o.Namespace == n.name })
	o := l.operators[max(beside, 0)]
	l.report(errorIf(beside >= 0), CheckOperator, o.Origin, "-kubernetes.namespace is %s, so it neither rolls nor scales "+
		"the zones in namespace %s; name that namespace in the flag",
		display.Truncate(strings.Join(o.flags.Kubernetes.Namespaces, ",")), display.Truncate(n.name))
}
