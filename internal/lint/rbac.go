package lint

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/component-helpers/auth/rbac/validation"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/kube"
)

// addRBAC stores roles and bindings. The cluster-scoped kinds have the same fields as the others, and no namespace.
func (l *Linter) addRBAC(kind schema.GroupKind, object *unstructured.Unstructured, origin Origin) {
	plain, ofCluster := strings.CutPrefix(kind.Kind, "Cluster")
	if ofCluster {
		origin.Namespace = ""
	}
	switch key := origin.Namespace + "/" + origin.Name; {
	case kind.Group != rbacv1.GroupName:
	case plain == "Role":
		decodeAndPut(l, &l.roles, key, object, origin)
	case plain == "RoleBinding":
		decodeAndPut(l, &l.bindings, key, object, origin)
	}
}

// granted checks one verb against the RBAC objects in the manifests. It fails if they do not show enough to decide.
func (l *Linter) granted(_ context.Context, account Account, verb string, permission kube.Permission) (bool, error) {
	// An empty name is covered only by a rule without resourceNames.
	needed := []rbacv1.PolicyRule{{
		Verbs: []string{verb}, APIGroups: []string{permission.Group},
		Resources: []string{permission.Resource}, ResourceNames: []string{permission.Name},
	}}
	var bound bool
	var unseen error
	for _, binding := range l.bindings.sorted() {
		isAccount := func(s rbacv1.Subject) bool { return account.is(s, binding.Namespace) }
		if !slices.ContainsFunc(binding.object.Subjects, isAccount) {
			continue
		}
		bound = true
		if binding.Namespace != "" && binding.Namespace != permission.Namespace {
			continue
		}
		ref := binding.object.RoleRef
		key := "/" + ref.Name
		if ref.Kind == "Role" {
			key = binding.Namespace + key
		}
		role, found := l.roles[key]
		if covered, _ := validation.Covers(role.object.Rules, needed); covered {
			return true, nil
		}
		if !found || role.object.AggregationRule != nil {
			unseen = fmt.Errorf("the rules of its %s %s are not among these manifests",
				display.Truncate(ref.Kind), display.Truncate(ref.Name))
		}
	}
	if !bound {
		return false, errors.New("none of these manifests binds a role to it")
	}
	return false, unseen
}

func (a Account) is(subject rbacv1.Subject, bindingNamespace string) bool {
	switch subject.Kind {
	case rbacv1.UserKind:
		return subject.Name == a.user()
	case rbacv1.GroupKind:
		return slices.Contains(a.groups(), subject.Name)
	}
	return subject.Name == a.Name &&
		(subject.Namespace == a.Namespace || (subject.Namespace == "" && bindingNamespace == a.Namespace))
}
