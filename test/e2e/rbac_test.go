package e2e

import (
	"strings"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

// bindRole gives a ServiceAccount a Role, and returns once that is in force. The API server authorizes from a cache,
// so it can refuse a request that comes right after the binding.
func bindRole(n *bed.Namespace, account, name string) {
	n.Kubectl("create", "rolebinding", name, "--role="+name, "--serviceaccount="+n.Name+":"+account)
	role, err := n.Kube.RbacV1().Roles(n.Name).Get(n.T.Context(), name, metav1.GetOptions{})
	require.NoError(n.T, err)
	for _, rule := range role.Rules {
		for _, request := range requestsAllowedBy(rule, n.Name) {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User: "system:serviceaccount:" + n.Name + ":" + account, ResourceAttributes: &request,
			}}
			bed.Await(n.T, account+" has the Role "+name, func() bool {
				answer, err := n.Kube.AuthorizationV1().SubjectAccessReviews().
					Create(n.T.Context(), review, metav1.CreateOptions{})
				return err == nil && answer.Status.Allowed
			})
		}
	}
}

// requestsAllowedBy returns a request for each verb and resource of a rule, on its first API group and name.
func requestsAllowedBy(rule rbacv1.PolicyRule, namespace string) (requests []authorizationv1.ResourceAttributes) {
	request := authorizationv1.ResourceAttributes{Namespace: namespace, Group: rule.APIGroups[0]}
	if len(rule.ResourceNames) > 0 {
		request.Name = rule.ResourceNames[0]
	}
	for _, resource := range rule.Resources {
		request.Resource, request.Subresource, _ = strings.Cut(resource, "/")
		for _, request.Verb = range rule.Verbs {
			requests = append(requests, request)
		}
	}
	return requests
}
