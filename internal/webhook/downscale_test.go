package webhook

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

var (
	noDownscaleZone = plain.Label(settings.KeyNoDownscale, "true")
	errForbidden    = apierrors.NewForbidden(appsv1.Resource("statefulsets"), "a", errors.New("no"))
)

func TestNoDownscale(t *testing.T) {
	const denied = "^denied 0: downscale of statefulsets prod/a from 3 to [02] replicas is not allowed: "
	unset := noDownscaleZone.Edit(func(fx *appsv1.StatefulSet) { fx.Spec.Replicas = nil })
	for name, tc := range map[string]struct {
		request *Request
		readErr error
		want    string
	}{
		"a decrease is denied": {
			update(t, noDownscaleZone, 2), nil, denied + ".*remove the label",
		},
		"a decrease in a dry run is denied": {with(update(t, noDownscaleZone, 2), dry), nil, denied},
		"a decrease that removes the label is denied": {
			change(t, "a", noDownscaleZone.StatefulSet(), plain.Resized(2).StatefulSet()), nil, denied,
		},
		"a decrease is denied if the label is in capitals": {
			update(t, plain.Label(settings.KeyNoDownscale, "True"), 2), nil, denied + ".*lower case",
		},
		"a decrease to zero through /scale is denied": {scale(t, "a", 3, 0), nil, denied},
		"a decrease of a Deployment is denied": {
			with(update(t, noDownscaleZone, 2), func(r *Request) { r.Resource.Resource = "deployments" }), nil,
			"^denied 0: downscale of deployments",
		},
		"a higher first ordinal is denied": {
			moved(t, noDownscaleZone, 1, 9), nil, "^denied 0: .*spec.ordinals.start moved from 0 to 1",
		},
		"a lower first ordinal is denied": {
			moved(t, noDownscaleZone.From(5), 4, 3), nil, "^denied 0: .*spec.ordinals.start moved from 5 to 4",
		},
		"a move that keeps every pod passes": {moved(t, noDownscaleZone.From(5), 4, 4), nil, allowed},
		"a move of an empty zone passes":     {moved(t, noDownscaleZone.Resized(0), 7, 0), nil, allowed},
		"an increase passes":                 {update(t, noDownscaleZone, 4), nil, allowed},
		"an unchanged count passes":          {update(t, noDownscaleZone, 3), nil, allowed},
		"a decrease that adds the label passes": {
			change(t, "a", plain.StatefulSet(), noDownscaleZone.Resized(2).StatefulSet()), nil, allowed,
		},
		"a write of the status passes": {
			with(update(t, noDownscaleZone, 2), func(r *Request) { r.SubResource = "status" }), nil, allowed,
		},
		"unset replicas get a warning": {
			change(t, "a", noDownscaleZone.StatefulSet(), unset.StatefulSet()), nil, "^allowed: .*unset",
		},
		"unset replicas get a warning without the label too": {
			change(t, "a", plain.StatefulSet(), unset.StatefulSet()), nil, "^allowed: .*unset",
		},
		"an undecodable object gets a warning": {
			change(t, "a", "text", "text"), nil, "^allowed: .*cannot read",
		},
		"a Scale whose parent is forbidden gets a warning": {
			scale(t, "a", 3, 2), errForbidden, "^allowed: .*grant it get on statefulsets.apps",
		},
		"a Scale whose parent fails to load is denied": {scale(t, "a", 3, 2), gt.ErrBroken, denied + ".*try again"},
	} {
		t.Run(name, func(t *testing.T) {
			fx := newFixture(gt.Given{noDownscaleZone})
			fx.readErr = tc.readErr
			require.Regexp(t, tc.want, fx.ask(t, "no-downscale", tc.request))
		})
	}
}

func TestAnAdmittedDownscalePreparesItsPodsAndBlocksOtherZones(t *testing.T) {
	for _, request := range []*Request{update(t, guardedZone, 1), scale(t, "a", 3, 1)} {
		fx := newFixture(gt.Given{guardedZone, other.Preparing()})
		require.Regexp(t, allowed, fx.ask(t, "prepare-downscale", request))
		require.Regexp(t, "^denied 0: .* prod/b from 3 to 2 .*a is being scaled down",
			fx.ask(t, "prepare-downscale", update(t, other.Preparing(), 2)))
		require.Equal(t, []string{"POST a-1", "POST a-2"}, fx.calls)
	}
}

func TestAMoveOfTheFirstOrdinalPreparesThePodsThatItRemoves(t *testing.T) {
	zone := guardedZone.From(5)
	for name, tc := range map[string]struct {
		start, replicas int
		want            []string
	}{
		"a move up with fewer replicas removes the lowest pods": {6, 2, []string{"POST a-5"}},
		"a move up with the same count removes the lowest pods": {7, 3, []string{"POST a-5", "POST a-6"}},
		"a move up with more replicas removes the lowest pods":  {6, 9, []string{"POST a-5"}},
		"a move down removes the highest pods":                  {4, 3, []string{"POST a-7"}},
		"a move down with a matching increase removes no pod":   {4, 4, nil},
		"a move into the middle removes pods at both ends":      {6, 1, []string{"POST a-5", "POST a-7"}},
		"a move past the highest ordinal removes every pod":     {20, 3, []string{"POST a-5", "POST a-6", "POST a-7"}},
	} {
		t.Run(name, func(t *testing.T) {
			fx := newFixture(gt.Given{zone})
			require.Regexp(t, allowed, fx.ask(t, "prepare-downscale", moved(t, zone, tc.start, tc.replicas)))
			require.Equal(t, tc.want, fx.calls)
			require.Zero(t, budget.PreparedWithoutIntent(fx.Guard.Peek(fx.view.Key), fx.view.Zones[0]),
				"no preparation is cancelled while the write may still be stored")
		})
	}
}

func TestAPodThatCannotBePreparedDeniesTheDownscaleAndItsPreparationIsUndoneLater(t *testing.T) {
	fx := newFixture(gt.Given{guardedZone})
	fx.refusing = "a-2"
	require.Regexp(t, "^denied 0: .*pod a-2 could not be prepared: status 500",
		fx.ask(t, "prepare-downscale", update(t, guardedZone, 2)))
	require.Empty(t, fx.ledger().Zones["a"].Intents, "the denied downscale blocks no other zone")

	_, err := fx.Guard.CancelPreparations(t.Context(), fx.view.Key, "a")
	require.NoError(t, err)
	require.Equal(t, []string{"DELETE a-2", "POST a-2"}, fx.calls)
	require.Zero(t, gt.Unlisted(fx.ledger()))
}

func TestReviewsThatPrepareNoPod(t *testing.T) {
	to2 := func() *Request { return update(t, guardedZone, 2) }
	stale := guardedZone.Resized(2).Edit(func(fx *appsv1.StatefulSet) { fx.ResourceVersion = "0" })
	pathless := guardedZone.Annotate(settings.KeyPreparePath, "")
	for name, tc := range map[string]struct {
		given   gt.Given
		request *Request
		want    string
	}{
		"an increase": {
			gt.Given{guardedZone}, update(t, guardedZone, 4), allowed,
		},
		"a StatefulSet without the label": {
			gt.Given{plain, other.Missing(0)}, update(t, plain, 2), allowed,
		},
		"a kind other than StatefulSet": {
			gt.Given{guardedZone}, with(to2(), func(r *Request) { r.Resource.Resource = "deployments" }),
			"^allowed: .*only the pods of",
		},
		"a dry run": {gt.Given{guardedZone}, with(to2(), dry), allowed},
		"a dry run while another zone is down": {
			gt.Given{guardedZone, other.Missing(0)}, with(to2(), dry), "^allowed: .*would have to wait: .*pod b-0 is missing",
		},
		"a first ordinal below zero": {
			gt.Given{guardedZone}, moved(t, guardedZone, -1, 3), allowed,
		},
		"a move while another zone is down": {
			gt.Given{guardedZone, other.Missing(0)}, moved(t, guardedZone, 1, 3), "^denied 0: .*pod b-0 is missing",
		},
		"a count below zero": {
			gt.Given{guardedZone}, update(t, guardedZone, -1), allowed,
		},
		"a StatefulSet without a preparation path": {
			gt.Given{pathless}, update(t, pathless, 2), "^denied 0: .*http-path is missing",
		},
		"a namespace that is not served": {
			gt.Given{guardedZone}, with(to2(), elsewhere), "^denied 0: .*-kubernetes.namespace",
		},
		"a write on an old version": {
			gt.Given{guardedZone}, change(t, "a", guardedZone.StatefulSet(), stale.StatefulSet()), "^denied 409",
		},
		"an old object of another size": {gt.Given{guardedZone.Resized(5)}, to2(), "^denied 409"},
		"an old object with another preparation port": {
			gt.Given{guardedZone}, update(t, guardedZone.Annotate(settings.KeyPreparePort, "9"), 2), "^denied 409",
		},
		"an old object of a StatefulSet that was since recreated": {gt.Given{guardedZone.Recreated()}, to2(), "^denied 409"},
		"a Scale of another size": {
			gt.Given{guardedZone}, scale(t, "a", 5, 2), "^denied 409",
		},
		"a Scale of a StatefulSet that does not exist": {
			gt.Given{guardedZone}, scale(t, "z", 3, 2), "^denied 0: .*does not exist",
		},
	} {
		t.Run(name, func(t *testing.T) {
			fx := newFixture(tc.given)
			require.Regexp(t, tc.want, fx.ask(t, "prepare-downscale", tc.request))
			require.Empty(t, fx.calls)
			require.Zero(t, fx.ledger())
		})
	}
}

func TestADownscaleThatCannotBeCheckedIsDenied(t *testing.T) {
	for _, request := range []*Request{update(t, guardedZone, 2), scale(t, "a", 3, 2)} {
		fx := newFixture(gt.Given{guardedZone})
		fx.readErr = gt.ErrBroken
		require.Regexp(t, "^denied 0: .*status 500; try again", fx.ask(t, "prepare-downscale", request))
		require.Empty(t, fx.calls)
	}
}

func TestWritesOfReplicasThatEchelonOwns(t *testing.T) {
	mirroring := plain.Mirroring("fleet")
	delayed := mirroring.Delayed("1h")
	runaway := delayed.Resized(9)
	own := func(r *Request) { r.Options = raw(t, metav1.UpdateOptions{FieldManager: workload.FieldManager}) }
	intended := gt.Recorded("a", func(r *ledger.Record) {
		r.Intents = []ledger.Intent{{UID: plain.StatefulSet().UID, Generation: 1, From: 3, To: 2, At: time.Now()}}
	})
	mistyped, warning := mirroring.Annotate(settings.KeyMirrorKind, ""), mirroring.Annotate(settings.KeyOwner, "warn")
	stripped := plain.RecordedIn(gt.Group, workload.Progress{Sequence: 1, Decommission: "a-2"})
	const keptInPlace = `^patched \[{"op":"add","path":"/spec/replicas","value":3},` +
		`{"op":"add","path":"/spec/ordinals","value":{"start":5}}\]`
	const kept = `^patched \[{"op":"add","path":"/spec/replicas","value":3}\]: Echelon keeps a at 3 replicas`
	for name, tc := range map[string]struct {
		given   gt.Given
		request *Request
		want    string
	}{
		"a manifest with 0 keeps the pods": {gt.Given{delayed}, update(t, delayed, 0), kept},
		"a Scale with 0 keeps the pods":    {gt.Given{delayed}, scale(t, "a", 3, 0), kept},
		"an overridden write prepares no pod": {
			gt.Given{delayed.Preparing()}, update(t, delayed.Preparing(), 0), kept,
		},
		"a count below the target is overridden": {
			gt.Given{mirroring}, update(t, mirroring, 0), kept + ".*asks for 3",
		},
		"a mistyped mirror keeps the pods": {
			gt.Given{mistyped}, update(t, mistyped, 1), kept,
		},
		"the write that adds the mirror keeps the pods": {
			gt.Given{plain}, change(t, "a", plain.StatefulSet(), mirroring.Resized(1).StatefulSet()), kept,
		},
		"replicas-owner=warn allows a count below the target": {
			gt.Given{warning}, update(t, warning, 1), "^allowed: .*asks for 3",
		},
		"a move of the first ordinal is overridden along with the count": {
			gt.Given{mirroring.From(5)}, moved(t, mirroring.From(5), 6, 2), keptInPlace,
		},
		"a move under Echelon's field manager is overridden": {
			gt.Given{mirroring.From(5)}, with(moved(t, mirroring.From(5), 6, 4), own), keptInPlace,
		},
		"a decommissioning pod is kept after the hook's URL is removed": {
			gt.Given{stripped, gt.Listed, gt.Decommissioning("a-2")}, update(t, stripped, 2), kept + ".*interrupt",
		},
		"an increase only warns": {
			gt.Given{delayed}, scale(t, "a", 3, 5), "^allowed: .*asks for 3",
		},
		"a write of something else passes": {
			gt.Given{delayed}, update(t, delayed, 3), allowed,
		},
		"pods that never started may go": {
			gt.Given{runaway, gt.Grown("a", 3)}, update(t, runaway, 3), allowed,
		},
		"Echelon's own increase passes": {
			gt.Given{delayed}, with(update(t, delayed, 5), own), allowed,
		},
		"a decrease that Echelon has claimed passes": {
			gt.Given{delayed, intended}, with(update(t, delayed, 2), own), allowed,
		},
		"an unclaimed decrease under Echelon's field manager is overridden": {
			gt.Given{delayed, intended}, with(update(t, delayed, 0), own), kept,
		},
	} {
		t.Run(name, func(t *testing.T) {
			fx := newFixture(tc.given)
			fx.reading = group.Reading{Known: true, Replicas: 3}
			require.Regexp(t, tc.want, fx.ask(t, "prepare-downscale", tc.request))
			require.Empty(t, fx.calls)
		})
	}
}
