package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/cli/view"
	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

const replyBody = "a body that must not be shown"

// serveEtcd gives each pod of etcd a server on loopback. A path such as /200,503,200 holds the status of each pod's
// reply. The function returns the requests so far.
func serveEtcd(t *testing.T) (zone gt.ZoneBuilder, requests func() []string) {
	t.Helper()
	var mu sync.Mutex
	var seen []string
	zone = etcd
	for ordinal := range 3 {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			seen = append(seen, fmt.Sprint(ordinal, r.URL.Path))
			status, _ := strconv.Atoi(strings.Split(r.URL.Path[1:], ",")[ordinal])
			http.Error(w, replyBody, status)
		}))
		t.Cleanup(server.Close)
		address := netip.MustParseAddrPort(server.Listener.Addr().String())
		zone = zone.Pod(ordinal, func(pod *corev1.Pod) {
			pod.Status.PodIP = address.Addr().String()
			pod.Spec.Containers = []corev1.Container{{Ports: []corev1.ContainerPort{
				{Name: "admin", ContainerPort: int32(address.Port())},
			}}}
		})
	}
	return zone, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return seen
	}
}

func httpCheck(name, statuses, rest string) string {
	return name + ": {http: {port: admin, path: '/" + statuses + "'}, " + rest + "}"
}

func summarize(answers []view.PodAnswer) (text string) {
	for _, a := range answers {
		text += " " + string(a.Answer)
	}
	return text
}

func TestCheckShowsEachAnswer(t *testing.T) {
	const peers = "from: Peers"
	for name, tc := range map[string]struct {
		checks []string
		down   []int
		code   int
		// want holds the answers to the first check, then those by the peers, and then the start of the note.
		want string
	}{
		"all pass":       {[]string{httpCheck("safeToStop", "200,200,200", "")}, nil, ExitYes, " yes yes yes ||"},
		"one says no":    {[]string{httpCheck("caughtUp", "200,503,200", "")}, nil, ExitNo, " yes no yes ||"},
		"one fails":      {[]string{httpCheck("caughtUp", "503,401,200", "")}, nil, ExitError, " no error yes ||"},
		"one is down":    {[]string{httpCheck("caughtUp", "200,503,200", "")}, []int{1}, ExitYes, " yes yes ||"},
		"one leads":      {[]string{httpCheck("isLeader", "503,200,503", "")}, nil, ExitYes, " no yes no ||"},
		"none leads":     {[]string{httpCheck("isLeader", "503,503,503", "")}, nil, ExitNo, " no no no ||No pod leads"},
		"several lead":   {[]string{httpCheck("isLeader", "200,200,503", "")}, nil, ExitYes, " yes yes no ||Several pods"},
		"a peer says no": {[]string{httpCheck("safeToStop", "200,503,200", peers)}, nil, ExitNo, " yes no yes | no yes no|"},
		"no peer is up":  {[]string{httpCheck("safeToStop", "200,200,200", peers)}, []int{1, 2}, ExitNo, " yes | no|"},
		"peers that have caught up, although no operator has recorded that": {
			[]string{httpCheck("safeToStop", "200,200,200", peers), httpCheck("caughtUp", "200,200,200", "")},
			nil, ExitYes, " yes yes yes | yes yes yes|"},
		"a peer that lags has no say": {
			[]string{httpCheck("safeToStop", "200,503,200", peers), httpCheck("caughtUp", "200,503,200", "")},
			nil, ExitNo, " yes no yes | yes yes yes|"},
	} {
		t.Run(name, func(t *testing.T) {
			zone, requests := serveEtcd(t)
			for _, ordinal := range tc.down {
				zone = zone.Pod(ordinal, gt.NotReady)
			}
			api := ct.NewAPIServer()
			kv(zone, gt.Checks(tc.checks...))(api)
			code, stdout, stderr := runAgainst(t, api, "check kv --direct -o json")
			require.Equal(t, tc.code, code, stdout+stderr)
			var result view.Checks
			require.NoError(t, json.Unmarshal([]byte(stdout), &result))
			first := result.Checks[0]
			got := summarize(first.Answers) + " |" + summarize(first.ByPeers) + "|" + first.Note
			require.True(t, strings.HasPrefix(got, tc.want), got)
			require.Len(t, result.NotAsked, len(tc.down))
			require.Len(t, requests(), len(tc.checks)*(3-len(tc.down)), "each check runs once on each pod that is up")
			require.NotContains(t, stdout+stderr, replyBody)
			require.Empty(t, api.Writes())
		})
	}
}

func TestCheckNeverRunsStepDown(t *testing.T) {
	checks := gt.Checks(httpCheck("isLeader", "200,503,503", ""), httpCheck("stepDown", "201,201,201", ""))
	zone, requests := serveEtcd(t)
	invocation{
		given:  []step{kv(zone, checks)},
		args:   "check kv --direct",
		stdout: "isLeader (http)\n  yes    etcd-0\n  no     etcd-1  the check isLeader gets status 503\n",
		stderr: "isLeader sends GET to port admin of each pod\n",
	}.check(t)
	require.ElementsMatch(t, []string{"0/200,503,503", "1/200,503,503", "2/200,503,503"}, requests())
}

func TestCheckAsksThePrometheusThatTheUserNames(t *testing.T) {
	prometheus := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		value := 0
		if r.FormValue("query") == `leads{pod="etcd-2"}` {
			value = 1
		}
		_, _ = fmt.Fprintf(w, `{"status": "success", "data": {"resultType": "scalar", "result": [1, "%d"]}}`, value)
	}))
	defer prometheus.Close()
	given := []step{kv(etcd, gt.Checks("isLeader: {query: 'leads{pod=$pod}'}"))}
	checkAll(t, map[string]invocation{
		"with a URL": {given: given, args: "check kv --prometheus-url=" + prometheus.URL, stdout: "yes    etcd-2"},
		"without":    {given: given, args: "check kv", code: ExitError, stdout: "give --prometheus-url"},
		"a bad URL":  {given: given, args: "check kv --prometheus-url=prometheus:9090", code: ExitError, stderr: "not a URL"},
	})
}

func TestCheckSaysWhyItRunsNothing(t *testing.T) {
	checks := gt.Checks(gt.CaughtUp)
	fails := func(stderr string, given ...step) invocation {
		return invocation{given: given, args: "check etcd", code: ExitError, stderr: stderr}
	}
	checkAll(t, map[string]invocation{
		"no RolloutGroup":         fails("has no RolloutGroup", apply(etcd)),
		"no checks":               fails("nothing under spec.checks", kv(etcd)),
		"a bad spec":              fails("is invalid: spec.checks.caughtUp", kv(etcd, gt.Checks("caughtUp: {}"))),
		"no pod is up":            fails("no pod of kv is up", kv(etcd.Pods(gt.NotReady), checks)),
		"forbidden RolloutGroups": fails("you lack list on rolloutgroups", kv(etcd, checks), forbidRolloutGroups),
		"a dry run": {
			given: []step{kv(etcd, gt.Checks(`caughtUp: {exec: {container: db, command: [sh, -c, "a\e[2Jb"]}}`))},
			args:  "check kv --dry-run", stderr: `caughtUp runs in container db of each pod: ["sh" "-c" "a\x1b[2Jb"]`,
		},
	})
}
