package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload/statefulset"
	gt "echelon.dev/echelon/test/grouptest"
)

// pastOf builds a zone from its revisions in the order of their numbers, so that the last one is its template. The
// revision vN was created on day N. The zone's current revision and those of its two pods follow.
func pastOf(name, revisions, current string, pods ...gt.PodState) func([]ledger.PastOperation) zonePast {
	var all []statefulset.Revision
	for i, revision := range strings.Fields(revisions) {
		// The StatefulSets of a release are applied one after another.
		created := gt.Now.AddDate(0, 0, int(revision[1]-'0')).Add(time.Duration(name[0]-'a') * time.Second)
		all = append(all, statefulset.Revision{Name: revision, Number: int64(i + 1), Created: created})
	}
	zone := gt.Zone(name, 2).Revisions(current, all[len(all)-1].Name).Pods(gt.On(current)).Pod(1, pods...)
	return func(history []ledger.PastOperation) zonePast { return newZonePast(zone.Build(), all, history) }
}

// rolled is an operation that took the zones from one revision to another.
func rolled(zones, from, to string) (operation ledger.PastOperation) {
	for zone := range strings.FieldsSeq(zones) {
		operation.Revisions = append(operation.Revisions, rolloutgroup.RevisionChange{Zone: zone, From: from, To: to})
	}
	return operation
}

func TestUndoFindsTheLastGoodRevision(t *testing.T) {
	type zones = []func([]ledger.PastOperation) zonePast
	type history = []ledger.PastOperation
	toV2, scaled := rolled("a b c", "v1", "v2"), ledger.PastOperation{}
	failedInB := zones{pastOf("a", "v1 v2 v3", "v3"), pastOf("b", "v1 v2 v3", "v2", gt.On("v3")),
		pastOf("c", "v1 v2 v3", "v2")}
	fixFailedInA := zones{pastOf("a", "v2 v3 v4", "v3", gt.On("v4")), pastOf("b", "v2 v3 v4", "v2", gt.On("v3"))}
	undone := zones{pastOf("a", "v3 v2", "v3"), pastOf("b", "v3 v2", "v2", gt.On("v3")), pastOf("c", "v3 v2", "v2")}
	onlyB := zones{pastOf("a", "v1 v2", "v2"), pastOf("b", "v1 v2 v3", "v2", gt.On("v3"))}
	onV2 := zones{pastOf("a", "v1 v2", "v2"), pastOf("b", "v1 v2", "v2")}
	for name, tc := range map[string]struct {
		zones   zones
		history history
		// want holds the steps in their order, or a part of the error.
		want string
	}{
		"a rollout failed in its second zone":   {failedInB, history{toV2}, "a:v2 b:v2 c:v2"},
		"the same without a history":            {failedInB, nil, "a:v2 b:v2 c:v2"},
		"the same after an unrecorded rollout":  {failedInB, history{rolled("a b c", "v0", "v1")}, "a:v2 b:v2 c:v2"},
		"a fix failed too":                      {fixFailedInA, history{toV2}, "a:v2 b:v2"},
		"a fix failed too, without a history":   {fixFailedInA, nil, "a:v2 b:v2"},
		"a zone had no part in it":              {onlyB, history{toV2}, "b:v2"},
		"a zone had no part, without a history": {onlyB, nil, "b:v2"},
		"a zone came with the bad release":      {append(zones{pastOf("d", "v3", "v3")}, onlyB...), nil, "b:v2"},
		"a zone that is complete goes first": {
			zones{pastOf("a", "v2 v3", "v2"), pastOf("b", "v2 v3", "v3")}, nil, "b:v2 a:v2"},
		"an earlier release failed and was undone": {
			zones{pastOf("a", "v2 v1 v3", "v3"), pastOf("b", "v2 v1 v3", "v1")}, nil, "a:v1 b:v1"},
		"a recreated StatefulSet": {zones{pastOf("a", "v1 v2", "v2", gt.On("v1"))}, nil, "a:v1"},

		"the undo is under way":                    {undone, history{toV2}, ""},
		"the undo is under way, without a history": {undone, nil, ""},
		"only the failing zone was undone": {
			zones{pastOf("a", "v2 v3", "v3"), pastOf("b", "v3 v2", "v2", gt.On("v3"))}, nil, "a:v2"},
		"the undo is over": {zones{pastOf("a", "v1 v3 v2", "v2")}, history{toV2, rolled("a", "v2", "v2")}, ""},

		"a finished rollout":             {onV2, history{toV2, scaled}, "a:v1 b:v1"},
		"a finished rollout of one zone": {onV2, history{rolled("a", "v1", "v2"), rolled("b", "v1", "v2")}, "b:v1"},
		"its undo was cut short":         {zones{pastOf("a", "v2 v1", "v2"), onV2[1]}, history{toV2}, "b:v1"},
		"its undo fails": {
			zones{pastOf("a", "v2 v1", "v2", gt.On("v1"), gt.Crashing)}, history{toV2}, "a:v2"},
		"a rollout that never settled":                {zones{pastOf("a", "v1 v2 v3", "v3")}, history{toV2}, "a:v2"},
		"no history, and one candidate":               {onV2[:1], nil, "a:v1"},
		"no history, and a candidate that was undone": {zones{pastOf("a", "v2 v1", "v1")}, nil, "--to-revision"},
		"no history, and several zones":               {onV2, history{scaled}, "the revisions of a are 1 (v1), 2 (v2)"},
		"a revision that is gone": {
			zones{onV2[0], pastOf("b", "v2", "v2")}, history{toV2}, `no revision "v1" of b`},
	} {
		t.Run(name, func(t *testing.T) {
			var all []zonePast
			for _, build := range tc.zones {
				all = append(all, build(tc.history))
			}
			var steps []undoStep
			wanted, err := lastGoodRevisions(all, all, tc.history)
			if err == nil {
				steps, err = undoSteps(all, wanted)
			}
			if err != nil {
				require.NotEmpty(t, tc.want, err)
				require.ErrorContains(t, err, tc.want)
				return
			}
			var got []string
			for _, step := range steps {
				got = append(got, step.Name+":"+step.to.Name)
			}
			require.Equal(t, tc.want, strings.Join(got, " "))
		})
	}
}

func TestUndoRecognizesTheToolsThatWouldReverseIt(t *testing.T) {
	type keys = map[string]string
	managedBy := func(manager string) []metav1.ManagedFieldsEntry {
		return []metav1.ManagedFieldsEntry{{Manager: manager}}
	}
	helm := keys{"app.kubernetes.io/managed-by": "Helm"}
	for _, tc := range []struct {
		meta metav1.ObjectMeta
		want string
	}{
		{metav1.ObjectMeta{Annotations: keys{"argocd.argoproj.io/tracking-id": "db"}, Labels: helm}, "Argo CD"},
		{metav1.ObjectMeta{ManagedFields: managedBy("argocd-controller")}, "Argo CD"},
		{metav1.ObjectMeta{Labels: keys{"helm.toolkit.fluxcd.io/name": "db"}}, "Flux"},
		{metav1.ObjectMeta{ManagedFields: managedBy("helm-controller"), Labels: helm}, "Flux"},
		{metav1.ObjectMeta{Labels: helm}, "Helm"},
		{metav1.ObjectMeta{Annotations: keys{"meta.helm.sh/release-name": "db"}}, "Helm"},
		{metav1.ObjectMeta{ManagedFields: managedBy("kubectl"), Labels: keys{"app": "helm"}}, ""},
	} {
		tool, _ := deployerOf(&tc.meta)
		require.Equal(t, tc.want, tool.name, "%+v", tc.meta)
	}
}
