// Package kube holds what all of Echelon's clients of the API server share: tracking
// of missing permissions, and watches that trim objects as they arrive.
package kube

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
)

// RecheckInterval is how often a missing permission is checked again, for as long as it is needed.
const RecheckInterval = 15 * time.Second

// Permission describes access to a resource, in the terms of an RBAC rule.
type Permission struct {
	Verbs     string // separated by spaces; all are needed
	Group     string
	Resource  string // may carry a subresource, as in "replicatemplates/scale"
	Namespace string // empty for a cluster-wide permission
	Name      string // empty for every object
}

func (permission Permission) String() string {
	text := strings.ReplaceAll(permission.Verbs, " ", ", ") + " on " + permission.Resource
	if permission.Group != "" {
		text += " in API group " + permission.Group
	}
	return text
}

// Attributes describes one verb of the permission for an access review.
func (permission Permission) Attributes(verb string) *authorizationv1.ResourceAttributes {
	resource, subresource, _ := strings.Cut(permission.Resource, "/")
	return &authorizationv1.ResourceAttributes{
		Verb: verb, Group: permission.Group, Resource: resource, Subresource: subresource,
		Namespace: permission.Namespace, Name: permission.Name,
	}
}

// Permissions remembers what the API server has forbidden, so that a missing permission
// is reported once and the forbidden request is not sent again until an access
// review shows that the permission was granted.
type Permissions struct {
	reviews authorizationclient.SelfSubjectAccessReviewInterface
	log     *slog.Logger

	mu       sync.Mutex
	missing  map[Permission]time.Time // when it was last found missing
	reported map[Permission]bool
}

// NewPermissions returns Permissions that assume every permission to be granted until it is denied.
func NewPermissions(reviews authorizationclient.SelfSubjectAccessReviewInterface, log *slog.Logger) *Permissions {
	return &Permissions{reviews: reviews, log: log, missing: map[Permission]time.Time{}, reported: map[Permission]bool{}}
}

// RecordDenied records that a request was forbidden. The consequence tells the reader
// of the log what happens without the permission.
func (perms *Permissions) RecordDenied(permission Permission, consequence string) {
	perms.mu.Lock()
	defer perms.mu.Unlock()
	perms.missing[permission] = time.Now()
	permission.Name = ""
	if !perms.reported[permission] {
		perms.reported[permission] = true
		perms.log.Warn("a permission is missing",
			"permission", permission.String(), "namespace", permission.Namespace, "consequence", consequence)
	}
}

// Missing reports whether the permission was denied and has not been granted since.
// It asks the API server at most once per RecheckInterval.
func (perms *Permissions) Missing(ctx context.Context, permission Permission) bool {
	perms.mu.Lock()
	checkedAt, missing := perms.missing[permission]
	recheck := missing && time.Since(checkedAt) >= RecheckInterval
	if recheck {
		perms.missing[permission] = time.Now()
	}
	perms.mu.Unlock()
	if !recheck {
		return missing
	}
	if allowed, err := perms.Review(ctx, permission); err != nil || !allowed {
		return true
	}
	perms.mu.Lock()
	defer perms.mu.Unlock()
	delete(perms.missing, permission)
	perms.log.Info("a permission was granted", "permission", permission.String(), "namespace", permission.Namespace)
	return false
}

// Await returns once the permission is not missing, or the context has ended.
func (perms *Permissions) Await(ctx context.Context, permission Permission) {
	for ctx.Err() == nil && perms.Missing(ctx, permission) {
		Sleep(ctx, time.Second, nil)
	}
}

// Review asks the API server whether this process has the permission. It tells a
// missing permission from the other causes of a 403, such as a quota or a policy.
func (perms *Permissions) Review(ctx context.Context, permission Permission) (bool, error) {
	for verb := range strings.FieldsSeq(permission.Verbs) {
		review, err := perms.reviews.Create(ctx, &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: permission.Attributes(verb)},
		}, metav1.CreateOptions{})
		if err != nil || !review.Status.Allowed {
			return false, err
		}
	}
	return true, nil
}
