package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"echelon.dev/echelon/internal/cli/view"
	"echelon.dev/echelon/internal/ledger"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
	"echelon.dev/echelon/test/surface"
)

func TestHistoryListsTheOperations(t *testing.T) {
	rollout := rolled("db-a", "v1", "v2")
	rollout.Operation = ledger.Operation{Summary: "rolled out \x1b[2J", Began: gt.Ago(time.Hour), Ended: gt.Now}
	given := []step{withLedger(gt.Group, func(l *ledger.Ledger) { l.AddOperation(rollout) })}
	ofAnOlderRelease := withLedger(gt.Group, func(l *ledger.Ledger) { l.Last = rollout.Operation })
	inTheStatus := func(api *ct.APIServer) {
		object := api.Get(rolloutGroups, "kv")
		history := []any{map[string]any{"summary": "scaled up etcd"}}
		require.NoError(t, unstructured.SetNestedSlice(object.Object, history, "status", "history"))
		api.Put(rolloutGroups, object)
	}
	checkAll(t, map[string]invocation{
		"as text": {given: given, args: "history db", stdout: "ENDED                 TOOK     OPERATION\n" +
			"2026-03-04T12:00:00Z  60m      rolled out \\x1b[2J\n                               db-a: v1 → v2\n"},
		"as JSON":             {given: given, args: "history db-b -o json", stdout: `"from": "v1"`},
		"of an older release": {given: []step{ofAnOlderRelease}, args: "history db", stdout: "rolled out"},
		"none":                {args: "history db", stdout: "No finished operation of prod/db"},
		"none, as JSON":       {args: "history db -o json", stdout: `"operations": []`},
		"without a workload":  {given: []step{withRolloutGroup("kv")}, args: "history rg/kv", stdout: "No finished"},
		"a forbidden ledger": {
			given: []step{forbid("get configmaps")}, args: "history db", code: ExitError, stderr: "cannot be read. You lack",
		},
		"a forbidden ledger, and a RolloutGroup": {
			given: []step{forbid("get configmaps"), kv(etcd), inTheStatus}, args: "history kv", stdout: "scaled up etcd",
		},
	})
}

func TestUndoRefusesBeforeItChangesAnything(t *testing.T) {
	checkAll(t, map[string]invocation{
		"a pod":                  {args: "undo db-a-0", code: ExitError, stderr: "name its zone"},
		"a revision for a group": {args: "undo db --to-revision=1", code: ExitError, stderr: "takes one zone, such as db-a"},
		"an empty revision":      {args: "undo db-a --to-revision=", code: ExitError, stderr: "--to-revision is empty"},
		"a change that Kubernetes has not seen": {
			given: []step{apply(zoneA.Unobserved())}, args: "undo db", code: ExitError, stderr: "last change of db-a",
		},
		"forbidden revisions": {
			given: []step{forbid("list controllerrevisions")}, args: "undo db",
			code: ExitError, stderr: "nothing was changed: listing the ControllerRevisions",
		},
		"a forbidden ledger": {
			given: []step{forbid("get configmaps")}, args: "undo db",
			code: ExitError, stderr: "nothing was changed: the history",
		},
	})
}

func TestTheFieldsOfTheJSONOfHistoryAndCheckStay(t *testing.T) {
	surface.Pin(t, "json-history", surface.JSONFields[view.History]())
	surface.Pin(t, "json-check", surface.JSONFields[view.Checks]())
}
