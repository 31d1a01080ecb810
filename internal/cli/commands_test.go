package cli

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"echelon.dev/echelon/internal/cli/view"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

var zoneA, zoneB = gt.Zone("db-a", 2).Pods(gt.OnNode("n1")), gt.Zone("db-b", 2).Pods(gt.OnNode("n2"))

// runAgainst runs a command line in the tests' namespace of an API server.
func runAgainst(t *testing.T, api *ct.APIServer, args string) (code int, stdout, stderr string) {
	t.Helper()
	server := httptest.NewServer(withCRD(api))
	defer server.Close()
	return run(t, "", strings.Fields("--server="+server.URL+" --namespace="+gt.Namespace+" "+args)...)
}

// step prepares an API server.
type step func(*ct.APIServer)

func apply(zones ...gt.ZoneBuilder) step { return func(api *ct.APIServer) { api.Apply(zones...) } }

func forbid(action string) step {
	return func(api *ct.APIServer) { api.Fail(action, http.StatusForbidden) }
}

func withBudget(api *ct.APIServer) { api.Put(ct.Budgets, ct.Budget(1, 1)) }

// invocation is a command line with its outcome. The cluster has zoneA and zoneB, and then takes the given steps.
type invocation struct {
	given []step
	args  string
	code  int
	// stdout and stderr are parts of the output.
	stdout, stderr string
	writes         []string
}

func (inv invocation) check(t *testing.T) *ct.APIServer {
	t.Helper()
	api := ct.NewAPIServer(zoneA, zoneB)
	for _, prepare := range inv.given {
		prepare(api)
	}
	code, stdout, stderr := runAgainst(t, api, inv.args)
	require.Equal(t, inv.code, code, stdout+stderr)
	require.Contains(t, stdout, inv.stdout)
	require.Contains(t, stderr, inv.stderr)
	require.Equal(t, inv.writes, api.Writes())
	return api
}

func checkAll(t *testing.T, invocations map[string]invocation) {
	t.Helper()
	for name, inv := range invocations {
		t.Run(name, func(t *testing.T) { inv.check(t) })
	}
}

func TestStatusShowsWhatItCanReadAndSaysWhatItCannot(t *testing.T) {
	crashing := apply(zoneA.Pod(1, gt.Crashing))
	backOff := func(api *ct.APIServer) {
		api.Put("events", &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Namespace: gt.Namespace, Name: "event"},
			InvolvedObject: corev1.ObjectReference{UID: gt.UID("db-a-1")},
			Type:           corev1.EventTypeWarning, Reason: "BackOff", Message: "it keeps\nfailing",
			LastTimestamp: metav1.NewTime(gt.Now),
		})
	}
	checkAll(t, map[string]invocation{
		"a settled group":     {args: "status", stdout: "prod/db  Settled"},
		"the group of a zone": {args: "status sts db-b", stdout: "prod/db  Settled"},
		"the group of a pod":  {args: "status db-b-1", stdout: "prod/db  Settled"},
		"every namespace":     {args: "status -n other -A", stdout: "prod/db  Settled"},
		"an empty namespace":  {args: "status -n other", stdout: "No StatefulSet", stderr: "Looked in namespace other"},
		"a budget":            {given: []step{withBudget}, args: "status", stdout: "Budget"},
		"a pod that is down":  {given: []step{crashing}, args: "status", stdout: "CrashLoopBackOff"},
		"the last Warning Event": {
			given: []step{crashing, backOff}, args: "status", stdout: "BackOff at 2026-03-04T12:00:00Z: it keeps failing",
		},
		"forbidden Events": {
			given: []step{crashing, forbid("list events")}, args: "status", stdout: "You lack list on events",
		},
		"forbidden budgets":  {given: []step{forbid("list " + ct.Budgets)}, args: "status", stdout: "budgets are left out"},
		"a forbidden ledger": {given: []step{forbid("get configmaps")}, args: "status", stdout: "the ledger is left out"},
		"forbidden Leases":   {given: []step{forbid("list leases")}, args: "status", stdout: "prod/db  Settled"},
		"forbidden pods":     {given: []step{forbid("list pods")}, args: "status", code: ExitError, stderr: "listing pods: "},
		"a mistyped name":    {args: "status db-aa", code: ExitError, stderr: "did you mean db-a?"},
		"an unknown name":    {args: "status ingester", code: ExitError, stderr: "the groups are db"},
		"a node":             {args: "status node/n1", code: ExitError, stderr: "only can-evict takes a node"},
	})
}

func TestStatusPrintsItsReportAsJSONOrYAML(t *testing.T) {
	for format, start := range map[string]string{"json": "{\n", "yaml": "groups:\n"} {
		code, stdout, stderr := runAgainst(t, ct.NewAPIServer(zoneA, zoneB), "status -o "+format)
		require.Equal(t, ExitYes, code, stderr)
		require.Contains(t, stdout, start)
		var report status.Report
		require.NoError(t, yaml.Unmarshal([]byte(stdout), &report))
		require.Equal(t, status.Settled, report.Groups[0].State)
		require.Len(t, report.Groups[0].Zones, 2)
	}
}

func TestWaitSucceedsOnlyOnceTheGroupHasSettled(t *testing.T) {
	paused := apply(zoneA.Released().Paused())
	revertedAfterOneRead := func(api *ct.APIServer) {
		api.Before = func(action string) {
			if action == "list statefulsets" && len(api.Requests(action)) == 1 {
				api.Apply(zoneA)
			}
		}
	}
	checkAll(t, map[string]invocation{
		"a settled group, however short the timeout": {args: "wait db --timeout=1ns", stdout: "prod/db  Settled"},
		"a group that settles later": {
			given: []step{paused, revertedAfterOneRead}, args: "wait db", stdout: "prod/db  Settled", stderr: "db: Paused, ",
		},
		"the time runs out": {
			given: []step{paused}, args: "wait db --timeout=1ns",
			code: ExitNo, stdout: "prod/db  Paused", stderr: "timed out after 1ns; db is Paused: ",
		},
		"an unknown group": {args: "wait cache", code: ExitError, stderr: `there is no group or zone "cache"`},
		"the first read fails": {
			given: []step{forbid("list statefulsets")}, args: "wait db", code: ExitError, stderr: "listing StatefulSets: ",
		},
	})
}

func TestPauseAndResumeChangeEachNamedZoneOnce(t *testing.T) {
	const patch = "patch statefulsets"
	once, twice := []string{patch}, []string{patch, patch}
	paused := []step{apply(zoneA.Paused())}
	recreatedBeforeThePatch := func(api *ct.APIServer) {
		api.Before = func(action string) {
			if action == patch {
				api.Apply(zoneA.Recreated())
			}
		}
	}
	for name, tc := range map[string]struct {
		invocation
		// want holds the annotation of each zone afterwards.
		want [2]string
	}{
		"pause a group": {
			invocation{args: "pause db db-a", stdout: "statefulset/db-a paused\nstatefulset/db-b paused\n", writes: twice},
			[2]string{"true", "true"},
		},
		"pause a zone": {invocation{args: "pause sts/db-b", stdout: "db-b paused", writes: once}, [2]string{"", "true"}},
		"pause a paused zone": {
			invocation{given: paused, args: "pause db-a", stdout: "db-a is paused already"}, [2]string{"true", ""},
		},
		"resume a group": {invocation: invocation{
			given: paused, args: "resume db", stdout: "db-a resumed\nstatefulset/db-b is not paused\n", writes: once,
		}},
		"resume removes a value that does not parse": {invocation: invocation{
			given: []step{apply(zoneA.Annotate(settings.KeyPaused, "yes"))},
			args:  "resume db-a", stdout: "db-a resumed", writes: once,
		}},
		"resume cannot remove a misplaced label": {invocation: invocation{
			given: []step{apply(zoneA.Label(settings.KeyPaused, "true"))},
			args:  "resume db-a", code: ExitError, stderr: "StatefulSet db-a is still held: its label", writes: once,
		}},
		"a typo in the last name changes nothing": {
			invocation: invocation{args: "pause db-a db-bb", code: ExitError, stderr: "did you mean db-b?"},
		},
		"a pod is refused": {invocation: invocation{args: "pause db-a-0", code: ExitError, stderr: "name its zone, db-a"}},
		"an ungrouped StatefulSet is refused": {invocation: invocation{
			given: []step{apply(zoneA.Ungrouped())}, args: "pause db-a", code: ExitError, stderr: "has no label rollout-group",
		}},
		"a forbidden patch stops the command": {invocation: invocation{
			given: []step{forbid(patch)}, args: "pause db", code: ExitError, stderr: "changing StatefulSet db-a", writes: once,
		}},
		"a recreated StatefulSet is not paused": {invocation: invocation{
			given: []step{recreatedBeforeThePatch}, args: "pause db-a", code: ExitError, stderr: "Conflict", writes: once,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			api := tc.check(t)
			for i, zone := range []string{"db-a", "db-b"} {
				require.Equal(t, tc.want[i], api.Get("statefulsets", zone).GetAnnotations()[settings.KeyPaused], zone)
			}
		})
	}
}

func TestForgetChangesTheLedgerOnlyForAnAbsentZone(t *testing.T) {
	deleted := gt.Zone("db-c", 2).Member()
	deleted.Absence, deleted.AbsentSince = ledger.Deleted, time.Now()
	listed := ledger.Ledger{Membership: ledger.Membership{Members: []ledger.Member{zoneA.Member(), zoneB.Member(),
		deleted}}}
	data, err := ledgerstore.Encode(listed, ledgerstore.Edition{Serial: 1})
	require.NoError(t, err)
	object := metav1.ObjectMeta{Namespace: gt.Namespace, Name: ledgerstore.OfGroup(ct.Key(gt.Group)).Name}
	absent := func(api *ct.APIServer) { api.Put("configmaps", &corev1.ConfigMap{ObjectMeta: object, Data: data}) }
	const update = "update configmaps"

	for name, inv := range map[string]invocation{
		"an absent zone": {
			args: "forget zone/db-c db-c", stdout: "zone/db-c no longer counts in the group db\n", writes: []string{update},
		},
		"a zone that exists": {args: "forget db-c db-b", code: ExitNo, stderr: "nothing was forgotten: StatefulSet db-b"},
		"an unknown zone":    {args: "forget db-d", code: ExitError, stderr: "these do: db-c"},
		"a group":            {args: "forget group/db", code: ExitError, stderr: "forget takes only zones, pods"},
		"a ledger that may not be read": {
			given: []step{forbid("get configmaps")}, args: "forget db-c", code: ExitError, stderr: "cannot tell which zones",
		},
		"a ledger that may not be written": {
			given: []step{forbid(update)}, args: "forget db-c",
			code: ExitError, stderr: "zone db-c is not forgotten. You lack", writes: []string{update},
		},
	} {
		t.Run(name, func(t *testing.T) {
			inv.given = append(inv.given, absent)
			stored, _, _ := unstructured.NestedStringMap(inv.check(t).Get("configmaps", object.Name).Object, "data")
			after, _, err := ledgerstore.Decode(stored)
			require.NoError(t, err)
			member, known := after.Member("db-c")
			require.Equal(t, inv.code != ExitYes, known && !member.Forgotten, "the zone still counts")
		})
	}
}

func TestCanEvictAnswersWithoutChangingAnything(t *testing.T) {
	emptyNode := func(api *ct.APIServer) { api.Put("nodes", &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n3"}}) }
	ofDaemonSet := func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "DaemonSet" }
	checkAll(t, map[string]invocation{
		"a pod without a budget": {args: "can-evict pod db-a-0", stdout: "yes  prod/db-a-0  no ZoneAware"},
		"a budget with room":     {given: []step{withBudget}, args: "can-evict db-a-0", stdout: "db has room"},
		"a pod that cannot recover": {
			given: []step{withBudget, apply(zoneA.Pod(0, gt.Crashing))}, args: "can-evict db-a-0", stdout: "needs no room",
		},
		"another zone is down": {
			given: []step{withBudget, apply(zoneB.Pod(0, gt.NotReady))}, args: "can-evict pod/db-a-0",
			code: ExitNo, stdout: "no  prod/db-a-0",
		},
		"an empty node": {given: []step{emptyNode}, args: "can-evict node n3", stdout: "there is no pod to evict"},
		"a node with only the pods of a DaemonSet": {
			given: []step{apply(zoneA.Pods(ofDaemonSet))}, args: "can-evict node n1", stdout: "there is no pod to evict",
		},
		"an unknown node": {args: "can-evict node/n9", code: ExitError, stderr: "get nodes: Not Found"},
		"an unknown pod":  {args: "can-evict n1", code: ExitError, stderr: "for a node, write node/NAME"},
		"forbidden budgets": {
			given: []step{forbid("list " + ct.Budgets)}, args: "can-evict db-a-0", code: ExitError, stderr: "cannot tell",
		},
		"a node whose pods may not be listed in all namespaces": {
			given: []step{forbid("list pods")}, args: "can-evict node/n1 --namespace=",
			code: ExitError, stderr: "give -n to ask about one namespace",
		},
	})
}

func TestCanEvictLetsThePodsOfANodeGoInTurn(t *testing.T) {
	api := ct.NewAPIServer(zoneA, zoneB)
	withBudget(api)
	code, stdout, stderr := runAgainst(t, api, "can-evict node/n1 pod/db-a-0 -o json")
	require.Equal(t, ExitYes, code, stderr)
	var answer view.Evictions
	require.NoError(t, json.Unmarshal([]byte(stdout), &answer))
	var verdicts []string
	for _, e := range answer.Pods {
		verdicts = append(verdicts, e.Pod+" "+string(e.Verdict))
	}
	require.Equal(t, []string{"db-a-0 yes", "db-a-1 in turn"}, verdicts)
}

func TestVersionSucceedsAndSaysWhyIfDeploymentsCannotBeListed(t *testing.T) {
	invocation{
		given: []step{forbid("list deployments")}, args: "version",
		stdout: "Operator  unknown: listing Deployments: list deployments: Forbidden\n",
	}.check(t)
}
