package webhook

import (
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestNoDelete(t *testing.T) {
	of := func(z gt.ZoneBuilder) *Request { return deletion(t, "statefulsets", z.StatefulSet()) }
	protected := plain.Label(settings.KeyNoDelete, "true")
	for name, tc := range map[string]struct {
		request *Request
		want    string
	}{
		"an object with the label cannot be deleted": {
			of(protected), "^denied 403: deletion of statefulsets prod/a .*remove the label to delete it or its namespace",
		},
		"an object with the label in capitals cannot be deleted": {of(plain.Label(settings.KeyNoDelete, "TRUE")),
			"^denied 403"},
		"an object without the label can be deleted":           {of(plain), allowed},
		"an object with the label set to false can be deleted": {of(plain.Label(settings.KeyNoDelete, "false")), allowed},
		"a deletion that has begun can finish":                 {of(protected.Deleting()), allowed},
		"an operation other than DELETE gets a warning":        {update(t, protected, 2), "^allowed: .*correct its rules"},
		"a review without the object fails":                    {&Request{Operation: "DELETE"}, "^denied 400"},
	} {
		require.Regexp(t, tc.want, newFixture(nil).ask(t, "no-delete", tc.request), name)
	}
}

func TestGuardedDeletes(t *testing.T) {
	guarding := gt.Given{gt.ZoneBudget(1), gt.Edit(func(snap *group.Snapshot) { snap.Budgets[0].GuardsDeletes = true })}
	down := gt.Given{plain, other.Missing(0), guarding}
	by := func(user string, groups ...string) *Request {
		return with(deletion(t, "pods", plain.PodObject(0)), func(r *Request) {
			r.UserInfo = authenticationv1.UserInfo{Username: user, Groups: groups}
		})
	}
	orphan := plain.Pod(0, func(p *corev1.Pod) { p.OwnerReferences = nil }).PodObject(0)
	for name, tc := range map[string]struct {
		given   gt.Given
		request *Request
		want    string
		claims  int
	}{
		"a user's delete is claimed": {
			gt.Given{plain, other, guarding}, by("admin"), allowed, 1,
		},
		"a dry run is not claimed": {
			gt.Given{plain, other, guarding}, with(by("admin"), dry), allowed, 0,
		},
		"a user's delete waits for other zones": {
			down, by("admin"), "^denied 429: deletion of pod prod/a-0 .*b-0 is missing", 0,
		},
		"a service account's delete waits for other zones": {
			down, by("system:serviceaccount:prod:reaper"), "^denied 429", 0,
		},
		"a delete is denied if reading the budgets fails": {
			gt.Given{plain, other, gt.Edit(func(snap *group.Snapshot) { snap.BudgetsErr = gt.ErrBroken })}, by("admin"),
			"^denied 429", 0,
		},
		"a delete gets a warning if reading the budgets is forbidden": {
			gt.Given{plain, other, gt.BudgetsForbidden}, by("admin"), "^allowed: .*has not checked", 0,
		},
		"a budget without guard-deletes does not apply": {
			gt.Given{plain, other.Missing(0), gt.ZoneBudget(1)}, by("admin"), allowed, 0,
		},
		"the StatefulSet controller's delete is allowed": {
			down, by("system:serviceaccount:kube-system:statefulset-controller"), allowed, 0,
		},
		"a kubelet's delete is allowed": {
			down, by("system:node:n1", "system:nodes"), allowed, 0,
		},
		"an orphan waits to be adopted": {
			down, deletion(t, "pods", orphan), "^denied 429.*is being recreated", 0,
		},
		"a pod can be deleted along with its StatefulSet": {
			gt.Given{plain.Deleting(), other.Missing(0), guarding}, by("admin"), allowed, 0,
		},
	} {
		t.Run(name, func(t *testing.T) {
			fx := newFixture(tc.given)
			require.Regexp(t, tc.want, fx.ask(t, "guard-deletes", tc.request))
			require.Len(t, fx.ledger().Claims, tc.claims)
		})
	}
}
