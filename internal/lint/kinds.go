package lint

import (
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"echelon.dev/echelon/internal/display"
)

// checkedKinds are the kinds in which a misspelling would keep lint from seeing a zone, or what guards or scales it.
var checkedKinds = []schema.GroupKind{
	kindSet, kindDeployment, kindService, kindTemplate, kindBudget, kindPDB, kindHPA, kindScaledObject,
	kindValidating, kindMutating, kindRolloutGroup,
}

var apiVersionPattern = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?$`)

// checkKind finds a kind or an apiVersion that is misspelt. Any other kind may be a custom resource.
func (l *Linter) checkKind(versioned schema.GroupVersionKind, origin Origin) {
	kind := versioned.GroupKind()
	if slices.Contains(checkedKinds, kind) {
		if !apiVersionPattern.MatchString(versioned.Version) {
			l.report(Error, CheckInput, origin, "apiVersion: %q is not a version; write one such as v1",
				display.Truncate(versioned.Version))
		}
		return
	}
	for _, known := range checkedKinds {
		// A custom resource's group has a dot.
		builtIn := !strings.Contains(kind.Group, ".")
		nearGroup := display.Nearest(kind.Group, []string{known.Group}) != ""
		nearKind := display.Nearest(norm.NFKC.String(kind.Kind), []string{known.Kind}) != ""
		switch {
		case kind.Kind == known.Kind && (builtIn || nearGroup || known == kindRolloutGroup):
			l.report(errorIf(builtIn), CheckInput, origin, "apiVersion: the API group %q has no such kind; did you mean %q?",
				display.Truncate(kind.Group), known.Group)
			return
		case kind.Group == known.Group && nearKind:
			l.report(Error, CheckInput, origin, "kind: the API server knows no %q; did you mean %s?", origin.Kind, known.Kind)
			return
		}
	}
	// This only warns, since a newer Kubernetes may have more kinds.
	if kind.Group == kindSet.Group && !scheme.Scheme.Recognizes(kind.WithVersion("v1")) {
		l.report(Warning, CheckInput, origin, "kind: %q is not a known kind of the API group %s; check its spelling",
			origin.Kind, kind.Group)
	}
}
