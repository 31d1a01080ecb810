package webhook

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func creation(tb testing.TB, zone gt.ZoneBuilder) *Request {
	tb.Helper()
	sts := zone.StatefulSet()
	sts.UID, sts.Spec.Selector = "", &metav1.LabelSelector{MatchLabels: map[string]string{"app": gt.Group}}
	return with(change(tb, sts.Name, nil, sts), func(r *Request) { r.Operation = "CREATE" })
}

func raisedTo(replicas string) string {
	return `^patched \[{"op":"add","path":"/spec/replicas","value":` + replicas + `}\]: Echelon creates a with ` +
		replicas + ` replicas`
}

func TestTheCreationOfAStatefulSetOverPods(t *testing.T) {
	one, three := gt.Zone("a", 1), []int{0, 1, 2}
	mirroring := one.Mirroring("fleet")
	unset := mirroring.Edit(func(fx *appsv1.StatefulSet) { fx.Spec.Replicas = nil })
	for name, tc := range map[string]struct {
		request   *Request
		adoptable []int
		readErr   error
		want      string
	}{
		"a zone that mirrors keeps its pods":         {creation(t, mirroring), three, nil, raisedTo("3")},
		"a manifest without replicas keeps its pods": {creation(t, unset), three, nil, raisedTo("3")},
		"a follower zone keeps its pods": {
			creation(t, one.Following("b")), three, nil, raisedTo("3"),
		},
		"a zone with prepare-downscale keeps its pods": {creation(t, one.Preparing()), three, nil, raisedTo("3")},
		"a zone with no-downscale keeps its pods": {
			creation(t, one.Label(settings.KeyNoDownscale, "true")), three, nil, raisedTo("3"),
		},
		"a mistyped mirror keeps its pods": {
			creation(t, mirroring.Annotate(settings.KeyMirrorKind, "")), three, nil, raisedTo("3"),
		},
		"a dry run shows the count": {
			with(creation(t, mirroring), dry), three, nil, raisedTo("3"),
		},
		"a count that keeps every pod is not changed":   {creation(t, mirroring.Resized(3)), three, nil, allowed},
		"a zone without pods is not changed":            {creation(t, mirroring), nil, nil, allowed},
		"a zone that is only rolled out is not changed": {creation(t, one), three, gt.ErrBroken, allowed},
		"a zone in a namespace that is not served is not changed": {
			with(creation(t, mirroring), elsewhere), three, nil, allowed,
		},
		"a first ordinal above an existing pod is denied": {
			creation(t, mirroring.From(1)), three, nil, "^denied 0: creation of .*pod a-0",
		},
		"a failure to list the pods denies the creation": {
			creation(t, mirroring), nil, gt.ErrBroken, "^denied 0: .*status 500; try again",
		},
		"a missing permission to list the pods gives a warning": {
			creation(t, mirroring), nil, errForbidden, "^allowed: .*has not checked",
		},
		"an object that is not a StatefulSet is a bad request": {
			with(creation(t, one), func(r *Request) { r.Object = raw(t, "text") }), nil, nil, "^denied 400",
		},
	} {
		t.Run(name, func(t *testing.T) {
			fx := newFixture(gt.Given{other})
			fx.adoptable, fx.readErr = tc.adoptable, tc.readErr
			require.Regexp(t, tc.want, fx.ask(t, "prepare-downscale", tc.request))
			require.Empty(t, fx.calls)
			require.Zero(t, fx.ledger())
		})
	}
}

func TestARecreatedZoneGetsTheSizeThatTheLedgerRemembers(t *testing.T) {
	fx := newFixture(gt.Given{other, gt.Zone("a", 5).Pods(gt.Orphaned).Missing(3, 4).Deleted(0)})
	fx.adoptable = []int{0, 1, 2}
	request := creation(t, gt.Zone("a", 1).Mirroring("fleet"))
	require.Regexp(t, raisedTo("5"), fx.ask(t, "prepare-downscale", request))
	fx.Shadow = true
	require.Regexp(t, "^allowed: .*would answer: Echelon creates a with 5", fx.ask(t, "prepare-downscale", request))
}
