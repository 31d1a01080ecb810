package lint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/workload"
)

var dryRun = []string{metav1.DryRunAll}

// tryLedgers writes each ledger as a server-side dry run, which passes quotas and admission but stores nothing.
func (l *Linter) tryLedgers(ctx context.Context, n *namespace, users map[string]string) {
	var creatable int
	unchecked := map[string][]string{} // by cause
	for _, name := range slices.Sorted(maps.Keys(users)) {
		origin := Origin{Namespace: n.name, Kind: kindConfigMap.Kind, Name: name}
		stored, err := l.live.Core.ConfigMaps(n.name).Get(ctx, name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			var admitted bool
			admitted, err = l.tryCreate(ctx, n, origin, users[name])
			if admitted {
				creatable++
			}
		case apierrors.IsForbidden(err):
			err = lackError("get")
		case err == nil && l.checkLedgerIsUsable(located[corev1.ConfigMap]{origin, *stored}, users[name]):
			err = l.tryUpdate(ctx, n, located[*corev1.ConfigMap]{origin, stored}, users[name])
		}
		if err != nil {
			unchecked[err.Error()] = append(unchecked[err.Error()], name)
		}
	}
	for _, cause := range slices.Sorted(maps.Keys(unchecked)) {
		l.report(Warning, CheckLedger, Origin{Namespace: n.name}, "whether a quota or a policy refuses the ledger "+
			"(ConfigMap %s) was not checked: %s", abbreviateNames(unchecked[cause]), cause)
	}
	if creatable > 1 {
		l.checkQuotas(ctx, n, creatable)
	}
}

func lackError(verb string) error { return fmt.Errorf("you lack %s on configmaps", verb) }

// tryCreate reports a refusal to create a ledger. It returns an error if the dry run gave no verdict.
func (l *Linter) tryCreate(ctx context.Context, n *namespace, origin Origin, user string) (admitted bool, err error) {
	data, err := ledgerstore.Encode(ledger.Ledger{}, ledgerstore.Edition{})
	if err != nil {
		return false, err
	}
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: origin.Name, Labels: l.labelsOfLedgers(n)}, Data: data}
	_, answer := l.live.Core.ConfigMaps(n.name).Create(ctx, object,
		metav1.CreateOptions{DryRun: dryRun, FieldManager: workload.FieldManager})
	refused, err := l.live.isRefusal(ctx, answer, "create", origin)
	if refused {
		l.report(Error, CheckLedger, origin, "the API server refuses to create the ledger of %s, so %s: %s; %s",
			user, withoutLedger, refusalText(answer), refusalAdvice(answer))
	}
	return answer == nil, err
}

// tryUpdate only warns of a refusal, since a policy may keep everyone but the operator from changing a ledger.
func (l *Linter) tryUpdate(ctx context.Context, n *namespace, stored located[*corev1.ConfigMap], user string) error {
	stored.object.Labels = labels.Merge(stored.object.Labels, l.labelsOfLedgers(n))
	_, answer := l.live.Core.ConfigMaps(n.name).Update(ctx, stored.object,
		metav1.UpdateOptions{DryRun: dryRun, FieldManager: workload.FieldManager})
	refused, err := l.live.isRefusal(ctx, answer, "update", stored.Origin)
	if refused {
		l.report(Warning, CheckLedger, stored.Origin,
			"the API server refuses your dry run of an update to the ledger of %s. "+
				"If it refuses the operator too, %s: %s; %s", user, withoutLedger, refusalText(answer), refusalAdvice(answer))
	}
	return err
}

// isRefusal reports whether a quota or a policy gave the answer to a dry run. It returns an error if the answer says
// nothing about them. A missing permission also gives 403, so it asks whether the user has that.
func (live *Live) isRefusal(ctx context.Context, answer error, verb string, object Origin) (bool, error) {
	status, answered := errors.AsType[*apierrors.StatusError](answer)
	switch {
	case answer == nil, apierrors.IsConflict(answer), apierrors.IsAlreadyExists(answer):
		return false, nil // After a conflict, someone has just written the ledger.
	case !answered, status.ErrStatus.Code >= http.StatusTooManyRequests, apierrors.IsUnauthorized(answer),
		apierrors.IsNotFound(answer), strings.Contains(answer.Error(), "does not support dry run"):
		return false, answer
	case !apierrors.IsForbidden(answer):
		return true, nil
	}
	attributes := &authorizationv1.ResourceAttributes{Verb: verb, Resource: "configmaps", Namespace: object.Namespace}
	if verb != "create" {
		attributes.Name = object.Name
	}
	review, err := live.Reviews.SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributes},
	}, metav1.CreateOptions{})
	if err == nil && !review.Status.Allowed {
		err = lackError(verb)
	}
	return err == nil, err
}

// refusalText puts an answer on one line, since a policy engine may give several.
func refusalText(answer error) string { return strings.Join(strings.Fields(answer.Error()), " ") }

func refusalAdvice(answer error) string {
	if strings.Contains(answer.Error(), "exceeded quota") {
		return "raise the quota by one ConfigMap for each group"
	}
	return "if the policy wants labels, give them with the operator's " + ledgerLabelsFlag +
		"=key=value (the chart's ledger.labels), or else exempt the ledgers from it"
}

// checkQuotas finds a quota that has room for some of the missing ledgers and not for all, which no dry run shows.
func (l *Linter) checkQuotas(ctx context.Context, n *namespace, missing int) {
	quotas, err := l.live.Core.ResourceQuotas(n.name).List(ctx, metav1.ListOptions{})
	if err != nil {
		l.report(Warning, CheckLedger, Origin{Namespace: n.name},
			"whether the quotas have room for %d ledgers was not checked: %v", missing, err)
		return
	}
	for _, quota := range quotas.Items {
		for _, resource := range []corev1.ResourceName{corev1.ResourceConfigMaps, "count/configmaps"} {
			hard, limited := quota.Status.Hard[resource]
			used := quota.Status.Used[resource]
			if room := int(hard.Value() - used.Value()); limited && room < missing {
				l.report(Error, CheckLedger, Origin{Namespace: n.name, Kind: "ResourceQuota", Name: quota.Name},
					"it has room for %s, and the operator has to create %d ledgers. For a group without one, %s; "+
						"raise %s by %d", display.Count(room, "more ConfigMap"), missing, withoutLedger, resource, missing-room)
			}
		}
	}
}
