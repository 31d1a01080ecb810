package lint

import (
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/zpdb"
)

// Live is a cluster, read with the user's permissions.
type Live struct {
	Dynamic    dynamic.Interface
	Core       coreclient.CoreV1Interface
	Reviews    authorizationclient.AuthorizationV1Interface
	References *discovery.Inspector
	// Kind returns the adapter for a kind, as -workloads names it.
	Kind func(name string) discovery.OptionalAdapter
	// ReadPeers reads groups of one namespace in all of their clusters. The name of this cluster is "" if unknown.
	ReadPeers func(ctx context.Context, self, namespace string, keys []group.Key) (*Peers, error)

	inspected map[identity]discovery.Inspection
}

// listedKinds are the kinds that are read from a live namespace.
var listedKinds = []struct {
	kind     schema.GroupKind
	version  string
	resource string
}{
	{kindSet, "v1", "statefulsets"},
	{kindDeployment, "v1", "deployments"},
	{kindService, "v1", "services"},
	{kindBudget, zpdb.Resource.Version, zpdb.Resource.Resource},
	{kindRolloutGroup, rolloutgroup.Resource.Version, rolloutgroup.Resource.Resource},
	{kindPDB, "v1", "poddisruptionbudgets"},
	{kindHPA, "v2", "horizontalpodautoscalers"},
	{kindScaledObject, "v1alpha1", "scaledobjects"},
}

// ReadCluster collects the objects of a namespace, or of all namespaces if it is "". It fails
// only if the StatefulSets cannot be listed.
func (l *Linter) ReadCluster(ctx context.Context, live *Live, namespace string) error {
	l.live = live
	for _, source := range listedKinds {
		resource := schema.GroupVersionResource{Group: source.kind.Group, Version: source.version, Resource: source.resource}
		list, err := live.Dynamic.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{})
		switch {
		case err == nil:
			for i := range list.Items {
				l.add(&list.Items[i], Origin{})
			}
		case source.kind == kindSet:
			return fmt.Errorf("listing StatefulSets: %w", err)
		case !apierrors.IsNotFound(err): // NotFound only means that the CRD is not installed.
			l.reportUnlisted(Origin{Namespace: namespace, Kind: source.kind.Kind}, err)
		case source.kind == kindRolloutGroup:
			l.lacksRolloutGroupCRD = true
		}
	}
	l.readWebhooks(ctx, kindValidating)
	l.readWebhooks(ctx, kindMutating)
	return nil
}

// readWebhooks lists every configuration of a kind, since one that gets its CA from cert-manager
// may have none of Echelon's labels.
func (l *Linter) readWebhooks(ctx context.Context, kind schema.GroupKind) {
	list, err := l.live.Dynamic.Resource(resourceOf(kind)).List(ctx, metav1.ListOptions{})
	if err != nil {
		l.reportUnlisted(Origin{Kind: kind.Kind}, err)
		return
	}
	for i := range list.Items {
		origin := Origin{Kind: kind.Kind, Name: list.Items[i].GetName()}
		decodeAndPut(l, &l.webhooks, origin.Object(), &list.Items[i], origin)
	}
}

// reportUnlisted reports that a kind could not be listed, and keeps the checks from treating its objects as missing.
func (l *Linter) reportUnlisted(origin Origin, err error) {
	l.report(Warning, CheckInput, origin, "not checked: %v", err)
	for _, n := range l.namespaces {
		n.unlisted[origin.Kind] = true
	}
}

func resourceOf(kind schema.GroupKind) schema.GroupVersionResource {
	resource, _ := meta.UnsafeGuessKindToResource(kind.WithVersion("v1"))
	return resource
}

func (live *Live) inspect(ctx context.Context, namespace string, ref settings.Ref) discovery.Inspection {
	id := identity{namespace, ref.Canonical()}
	if live.inspected == nil {
		live.inspected = map[identity]discovery.Inspection{}
	}
	if _, known := live.inspected[id]; !known {
		live.inspected[id] = live.References.Inspect(ctx, namespace, ref)
	}
	return live.inspected[id]
}

// allows asks the API server about one verb. Within a namespace it uses a LocalSubjectAccessReview, which the admin of
// that namespace may create.
func (live *Live) allows(ctx context.Context, account Account, verb string, permission kube.Permission) (bool, error) {
	spec := authorizationv1.SubjectAccessReviewSpec{
		User: account.user(), Groups: account.groups(), ResourceAttributes: permission.Attributes(verb),
	}
	if permission.Namespace == "" {
		review, err := live.Reviews.SubjectAccessReviews().Create(ctx,
			&authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
		return err == nil && review.Status.Allowed, err
	}
	local := &authorizationv1.LocalSubjectAccessReview{
		ObjectMeta: metav1.ObjectMeta{Namespace: permission.Namespace},
		Spec:       spec,
	}
	review, err := live.Reviews.LocalSubjectAccessReviews(permission.Namespace).Create(ctx, local, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}
