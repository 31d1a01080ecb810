package cli

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/mirror"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/workload"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

// etcd is a StatefulSet without a group, with a pod in each of three topology zones.
var etcd = gt.Zone("etcd", 3).Ungrouped().Label("system", "etcd").Spread("xyz")

const selectsEtcd = "selector: {matchLabels: {system: etcd}}"

// withRolloutGroup stores a RolloutGroup whose spec has these lines of YAML.
func withRolloutGroup(name string, spec ...string) step {
	var fields map[string]any
	if err := yaml.Unmarshal([]byte(strings.Join(spec, "\n")), &fields); err != nil {
		panic(err)
	}
	return func(api *ct.APIServer) {
		api.Put(rolloutGroups, &unstructured.Unstructured{Object: map[string]any{
			"metadata": map[string]any{"namespace": gt.Namespace, "name": name, "uid": name}, "spec": fields,
		}})
	}
}

// kv stores a zone, the nodes of etcd, and the RolloutGroup kv that selects the zone.
func kv(zone gt.ZoneBuilder, spec ...string) step {
	return func(api *ct.APIServer) {
		api.Apply(zone)
		withRolloutGroup("kv", append(spec, selectsEtcd)...)(api)
		for _, pod := range etcd.Build().Pods {
			labels := map[string]string{gt.TopologyKey: pod.Node[:1]}
			api.Put("nodes", &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: pod.Node, Labels: labels}})
		}
	}
}

func withLedger(name string, edit func(*ledger.Ledger)) step {
	var l ledger.Ledger
	edit(&l)
	data, err := ledgerstore.Encode(l, ledgerstore.Edition{Serial: 1})
	if err != nil {
		panic(err)
	}
	object := metav1.ObjectMeta{Namespace: gt.Namespace, Name: ledgerstore.OfGroup(ct.Key(name)).Name}
	return func(api *ct.APIServer) { api.Put("configmaps", &corev1.ConfigMap{ObjectMeta: object, Data: data}) }
}

func recorded(name, zone string, edit func(*ledger.Record)) step {
	return withLedger(name, func(l *ledger.Ledger) { l.Edit(zone, edit) })
}

var (
	rolloutGroups       = rolloutgroup.Resource.Resource
	forbidRolloutGroups = forbid("list " + rolloutGroups)
)

// withCRD makes discovery list RolloutGroups.
func withCRD(api http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/apis/"+rolloutgroup.Resource.GroupVersion().String() {
			api.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(metav1.APIResourceList{APIResources: []metav1.APIResource{{Name: rolloutGroups}}})
	}
}

func TestCommandsFindTheGroupThatASelectorMakes(t *testing.T) {
	given, empty := []step{kv(etcd, gt.Quorum)}, []step{withRolloutGroup("kv", selectsEtcd)}
	checkAll(t, map[string]invocation{
		"by its name":          {given: given, args: "status kv", stdout: "prod/kv  Settled"},
		"by its zone":          {given: given, args: "status etcd", stdout: "prod/kv  Settled"},
		"as rg/NAME":           {given: given, args: "wait rg/kv", stdout: "prod/kv  Settled"},
		"as rolloutgroup NAME": {given: given, args: "wait rolloutgroup kv", stdout: "prod/kv  Settled"},
		"as kubectl prints it": {given: given, args: "wait rolloutgroup.echelon.dev/kv", stdout: "prod/kv  Settled"},
		"an outdated pod": {
			given: []step{kv(etcd.Released())}, args: "wait kv --timeout=1ns", code: ExitNo, stderr: "kv is Rolling",
		},
		"restart": {given: given, args: "restart kv", stdout: "etcd has a new", writes: []string{"patch statefulsets"}},
		"promote": {given: given, args: "promote kv", code: ExitNo, stderr: "kv is not waiting at a gate"},

		"status without a workload":  {given: empty, args: "status", stdout: "or labels that match system=etcd"},
		"wait without a workload":    {given: empty, args: "wait kv --timeout=1ns", code: ExitNo, stderr: "kv is Blocked"},
		"pause without a workload":   {given: empty, args: "pause kv", code: ExitError, stderr: "kv has no zone"},
		"promote without a workload": {given: empty, args: "promote kv", code: ExitError, stderr: "kv has no zone"},
	})
}

func TestCompletionOffersRolloutGroups(t *testing.T) {
	api := ct.NewAPIServer()
	kv(etcd)(api)
	withRolloutGroup("kafka")(api)
	server := httptest.NewServer(api)
	defer server.Close()
	_, stdout, _ := run(t, "", "__complete", "status", "--server="+server.URL, "--namespace="+gt.Namespace, "k")
	require.True(t, strings.HasPrefix(stdout, "kafka\nkv\n:"), stdout)
}

func TestCommandsGoOnWithoutRolloutGroupsOnlyIfTheGroupHasNone(t *testing.T) {
	listedWithOne := withLedger(gt.Group, func(l *ledger.Ledger) {
		l.Members = []ledger.Member{zoneA.Member(), zoneB.Member()}
		l.Members[0].HasRolloutGroup = true
	})
	hidden := []step{forbidRolloutGroups}
	labelled := []step{forbidRolloutGroups, listedWithOne}
	selected := []step{forbidRolloutGroups, kv(etcd.RecordedIn("kv", workload.Progress{Sequence: 1}))}
	checkAll(t, map[string]invocation{
		"status says so":  {given: hidden, args: "status", stdout: "RolloutGroups are left out"},
		"wait":            {given: hidden, args: "wait db", stdout: "prod/db  Settled"},
		"can-evict":       {given: hidden, args: "can-evict db-a-0", stdout: "yes", stderr: "RolloutGroups are left out"},
		"an unknown name": {given: selected, args: "status kv", code: ExitError, stderr: "you lack list on rolloutgroups"},

		"wait, by the ledger":      {given: labelled, args: "wait db", code: ExitError, stderr: "cannot tell"},
		"wait, by the marker":      {given: selected, args: "wait etcd", code: ExitError, stderr: "cannot tell"},
		"can-evict, by the ledger": {given: labelled, args: "can-evict db-a-0", code: ExitError, stderr: "cannot tell"},
		"restart, by the marker":   {given: selected, args: "restart etcd-0", code: ExitError, stderr: "without its budget"},
		"forget, by the marker":    {given: selected, args: "forget pod/etcd-0", code: ExitError, stderr: "You lack list"},
	})
}

func TestAMissingCRDCausesNoWarning(t *testing.T) {
	api := ct.NewAPIServer(zoneA)
	api.Fail("list "+rolloutGroups, http.StatusNotFound)
	code, stdout, stderr := runAgainst(t, api, "status -o json")
	require.Equal(t, ExitYes, code, stderr)
	var report status.Report
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	require.Empty(t, report.Warnings)
	require.Empty(t, api.Requests("list nodes"))
}

func TestResumeOverridesAPauseFromTheDefaults(t *testing.T) {
	const pausedByDefault = `defaults: {annotations: {` + settings.KeyPaused + `: "true"}}`
	for _, zone := range []gt.ZoneBuilder{etcd, etcd.Paused()} {
		api := invocation{
			given: []step{kv(zone, pausedByDefault)}, args: "resume kv",
			stdout: "overrides the default of RolloutGroup kv", writes: []string{"patch statefulsets"},
		}.check(t)
		require.Equal(t, "false", api.Get("statefulsets", "etcd").GetAnnotations()[settings.KeyPaused])
		_, stdout, _ := runAgainst(t, api, "resume kv")
		require.Contains(t, stdout, "is not paused")
	}
}

func TestRestartOfAPodKeepsToTheRolloutGroup(t *testing.T) {
	checkAll(t, map[string]invocation{
		"safeToStop": {
			given: []step{kv(etcd, gt.Checks(gt.SafeToStop))}, args: "restart etcd-0",
			code: ExitNo, stderr: "has to go through safeToStop of RolloutGroup kv",
		},
		"stepDown": {
			given: []step{kv(etcd, gt.Checks(gt.IsLeader, gt.StepDown))}, args: "restart etcd-0",
			code: ExitNo, stderr: "has to go through stepDown of RolloutGroup kv",
		},
		"nodes that may not be listed": {
			given: []step{kv(etcd, gt.Topology), forbid("list nodes")}, args: "restart etcd-0",
			code: ExitError, stderr: "topology zones cannot be confirmed",
		},
	})

	api := ct.NewAPIServer()
	kv(etcd.Pod(1, gt.NotReady), gt.Quorum, gt.Checks(gt.SafeToStop))(api)
	code, _, stderr := runAgainst(t, api, "restart etcd-0 --skip-before-restart --timeout=1ns")
	require.Equal(t, ExitNo, code, stderr)
	require.Contains(t, stderr, "not restarted: etcd-0")
	require.Empty(t, api.Requests("delete pods"))
}

func TestCanEvictExplainsAGroupsOwnBudget(t *testing.T) {
	placed := recorded("kv", "etcd", func(rec *ledger.Record) { rec.Placement = map[int]string{0: "west"} })
	row := func(zone gt.ZoneBuilder, stdout string, spec ...string) invocation {
		return invocation{given: []step{kv(zone, spec...)}, args: "can-evict etcd-0", stdout: stdout}
	}
	two := etcd.Missing(2).Resized(2)
	checkAll(t, map[string]invocation{
		"a quorum":        row(etcd, "RolloutGroup kv has room: 3 of its 3 voters are up, and the majority is 2", gt.Quorum),
		"a quorum of two": row(two, "a group of 2 loses its majority", gt.Quorum),
		"a topology":      row(etcd, "no pod is down outside zone x", gt.Topology),
		"only checks": row(etcd, "no budget limits it; the operator may still wait for safeToStop, which this command",
			gt.Checks(gt.SafeToStop)),
		"a pod that is down":        row(etcd.Pod(0, gt.NotReady), "already down", gt.Quorum),
		"a pod that cannot recover": row(etcd.Pod(0, gt.Crashing), "needs no room in RolloutGroup kv", gt.Quorum),
		"two voters":                {given: []step{kv(etcd, gt.Quorum)}, args: "can-evict etcd-0 etcd-1", stdout: "in turn"},
		"another voter is down": {
			given: []step{kv(etcd.Pod(1, gt.NotReady), gt.Quorum)}, args: "can-evict etcd-0",
			code: ExitNo, stdout: "keeps 2 of its 3 voters up",
		},
		"nodes that may not be listed": {
			given: []step{kv(etcd, gt.Topology), forbid("list nodes"), placed}, args: "can-evict etcd-0",
			stdout: "outside zone west", stderr: "You lack list on nodes",
		},
	})
}

func TestForgetWaitsUntilARemovedVoterNoLongerCounts(t *testing.T) {
	removed := recorded("kv", "etcd", func(rec *ledger.Record) { rec.RemovedVoters = []int{3} })
	for _, operatorRuns := range []bool{true, false} {
		api := ct.NewAPIServer()
		kv(etcd, gt.Quorum)(api)
		removed(api)
		api.Before = func(action string) {
			if operatorRuns && action == "patch statefulsets" {
				withLedger("kv", func(*ledger.Ledger) {})(api)
			}
		}
		server := httptest.NewServer(withOperator(api, etcd, func(mirror.Forget) {}))
		code, stdout, stderr := run(t, "",
			"--server="+server.URL, "--namespace="+gt.Namespace, "forget", "pod/etcd-3", "--timeout=100ms")
		server.Close()
		require.Equal(t, operatorRuns, code == ExitYes, stderr)
		require.Equal(t, operatorRuns, strings.Contains(stdout, "pod/etcd-3 no longer counts as a voter"), stdout)
		require.Equal(t, !operatorRuns, strings.Contains(stderr, "it is withdrawn"), stderr)
	}
}

func TestLintReportsAMissingCRDOnlyBesideItsWebhook(t *testing.T) {
	for path, reported := range map[string]bool{"/admission/rollout-group": true, "/admission/pod-eviction": false} {
		api := ct.NewAPIServer(zoneA)
		api.Fail("list "+rolloutGroups, http.StatusNotFound)
		api.Put("validatingwebhookconfigurations", &unstructured.Unstructured{Object: map[string]any{
			"metadata": map[string]any{"name": "echelon"},
			"webhooks": []any{map[string]any{"clientConfig": map[string]any{"service": map[string]any{"path": path}}}},
		}})
		_, stdout, stderr := runAgainst(t, api, "lint")
		require.Equal(t, reported, strings.Contains(stdout, "no RolloutGroup can be created"), stdout+stderr)
	}
}
