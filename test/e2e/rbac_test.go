package e2e

import (
	"strings"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	bed "echelon.dev/echelon/test/testbed"
)

// grantAccount gives a ServiceAccount permissions, each written as verbs and resources with a space between.
func grantAccount(n *bed.Namespace, account string, permissions ...string) {
	for _, permission := range permissions {
		verbs, resources, _ := strings.Cut(permission, " ")
		role := account + "-" + strings.NewReplacer(",", "-", "/", "-", " ", "-").Replace(permission)
		n.Kubectl("create", "role", role, "--verb="+verbs, "--resource="+resources)
		bindRole(n, account, role)
	}
}

// bindRole gives a ServiceAccount a Role, and returns once that is in force.
func bindRole(n *bed.Namespace, account, name string) {
	n.Kubectl("create", "rolebinding", name, "--role="+name, "--serviceaccount="+n.Name+":"+account)
	awaitRole(n, "system:serviceaccount:"+n.Name+":"+account, name)
}

// awaitRole waits until a user may do all that a Role allows. The API server authorizes from a cache, so it can refuse
// a request that comes right after the binding.
func awaitRole(n *bed.Namespace, user, name string) {
	role, err := n.Kube.RbacV1().Roles(n.Name).Get(n.T.Context(), name, metav1.GetOptions{})
	require.NoError(n.T, err)
	for _, rule := range role.Rules {
		for _, single := range validation.BreakdownRule(rule) {
			resource, subresource, _ := strings.Cut(single.Resources[0], "/")
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User: user,
				ResourceAttributes: &authorizationv1.ResourceAttributes{
					Namespace: n.Name, Verb: single.Verbs[0], Group: single.APIGroups[0],
					Resource: resource, Subresource: subresource,
					Name: strings.Join(single.ResourceNames, ""), // There is one name or none.
				},
			}}
			bed.Await(n.T, user+" has the Role "+name, func() bool {
				answer, err := n.Kube.AuthorizationV1().SubjectAccessReviews().
					Create(n.T.Context(), review, metav1.CreateOptions{})
				return err == nil && answer.Status.Allowed
			})
		}
	}
}
