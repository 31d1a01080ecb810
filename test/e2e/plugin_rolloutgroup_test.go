package e2e

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/cli/view"
	bed "echelon.dev/echelon/test/testbed"
)

// awaitOperations waits until the plugin's history of a group has that many operations.
func awaitOperations(n *bed.Namespace, group string, count int) (history view.History) {
	n.T.Helper()
	bed.Await(n.T, "the history has "+strconv.Itoa(count)+" operations", func() bool {
		history = view.History{}
		require.NoError(n.T, json.Unmarshal([]byte(plugin(n, cli.ExitYes, "history", group, "-o", "json")), &history))
		return len(history.Operations) == count
	})
	return history
}

func templateImages(zones bed.Zones) (images []string) {
	for _, z := range zones {
		images = append(images, z.Get().Spec.Template.Spec.Containers[0].Image)
	}
	return images
}

func TestUndoTakesBackAFailedRolloutInEveryZone(t *testing.T) {
	n := namespace(t)
	zones := n.Group("db", 1, bed.Annotation("argocd.argoproj.io/tracking-id", "db"))
	n.Start()
	before := templateImages(zones)
	zones[:1].Deploy("app:2")
	zones[1:].Deploy(bed.ImageCrashing)
	zones[0].AwaitEvent("RolloutComplete")
	awaitStatus(n, "db", "CrashLoopBackOff")
	during := templateImages(zones)

	as := "--as=system:serviceaccount:" + n.Name + ":partial"
	grantAccount(n, "partial", "get,list pods,statefulsets,configmaps,controllerrevisions")
	n.Kubectl("create", "role", "one", "--verb=patch", "--resource=statefulsets", "--resource-name="+zones[0].Name)
	bindRole(n, "partial", "one")
	require.Contains(t, plugin(n, cli.ExitError, "undo", "db", as), "nothing was changed: StatefulSet db-zone-b")
	require.Equal(t, 3, strings.Count(plugin(n, cli.ExitYes, "undo", "db", "--dry-run"), "(dry run)"))
	require.Equal(t, during, templateImages(zones))

	require.Contains(t, plugin(n, cli.ExitYes, "undo", "db"), "Argo CD manages StatefulSet db-zone-a")
	require.Equal(t, before, templateImages(zones))
	bed.Await(t, "the pods are back on the first image", zones.On(before[0]))
	awaitOperations(n, "db", 1)
	require.Contains(t, plugin(n, cli.ExitYes, "undo", "db"), "There is nothing to undo")
}

func TestUndoTakesBackAFinishedRolloutOfARolloutGroup(t *testing.T) {
	n := namespace(t)
	members := n.Members("kv", 3)
	zones := members.Zones().Settled()
	n.RolloutGroup("kv").Create("quorum: true")
	n.Start()
	require.Contains(t, plugin(n, cli.ExitYes, "wait", "rg/kv"), "3 of 3 voters up; the majority is 2")
	before := members.Get()
	require.NoError(t, members.Patch(bed.Nested("spec.template.metadata.labels.added", "yes")))
	zones.Deploy("app:2")
	change := awaitOperations(n, "kv", 1).Operations[0].Revisions[0]
	require.Equal(t, before.Status.UpdateRevision, change.From)

	require.Contains(t, plugin(n, cli.ExitYes, "undo", "kv"), "goes back from "+change.To+" to "+change.From)
	require.Equal(t, before.Spec.Template, members.Get().Spec.Template)
	require.Equal(t, change.From, awaitOperations(n, "kv", 2).Operations[1].Revisions[0].To)

	require.Contains(t, plugin(n, cli.ExitError, "undo", "kv", "--to-revision=99"), "the revisions of kv-zone-a are")
	plugin(n, cli.ExitYes, "undo", "kv", "--to-revision="+change.To)
	require.Equal(t, []string{"app:2"}, templateImages(zones))
}

func TestRestartOfPodsKeepsTheQuorum(t *testing.T) {
	n := namespace(t)
	members := n.Members("kv", 3)
	zones := members.Zones().Settled()
	n.RolloutGroup("kv").Create("{quorum: true, checks: {safeToStop: {http: {port: admin, path: /health}}}}")
	require.Contains(t, plugin(n, cli.ExitNo, "restart", members.Pod(0)), "has to go through safeToStop")

	// No operator runs, so only the named pods restart, and they come back on an image that stays unready.
	zones.Deploy(bed.ImageUnready)
	awaitStatus(n, "kv", "0/3")
	second := n.Pod(members.Pod(1)).UID
	text := plugin(n, cli.ExitNo, "restart", members.Pod(0), members.Pod(1), "--skip-before-restart", "--timeout=2s")
	require.Contains(t, text, "pod/"+members.Pod(0)+" deleted")
	require.Equal(t, second, n.Pod(members.Pod(1)).UID)
	require.Contains(t, plugin(n, cli.ExitNo, "can-evict", members.Pod(2)), "keeps 2 of its 3 voters up")
}

func TestCheckRunsCommandsWithTheUsersOwnPermissions(t *testing.T) {
	n := namespace(t)
	members := n.Members("kv", 3)
	members.Zones().Settled()
	members.Lead(1)
	n.ServeExec(members)
	n.Kubectl("create", "secret", "generic", "login", "--from-literal=token=swordfish")
	n.RolloutGroup("kv").Create(`checks:
  caughtUp: {http: {port: admin, path: /health, secretName: login}}
  isLeader: {exec: {command: [/role, --now]}, expect: {body: leader}}
  stepDown: {exec: {command: [/step-down]}}`)

	as := "--as=system:serviceaccount:" + n.Name + ":viewer"
	grantAccount(n, "viewer", "get,list pods,statefulsets,rolloutgroups")
	text := plugin(n, cli.ExitError, "check", "kv", "--direct", as)
	require.Contains(t, text, "cannot read Secret login: you lack get on it")
	require.Contains(t, text, "you lack create on pods/exec")
	require.Empty(t, append(members.Asked("/health"), members.Asked("/role")...))

	text = plugin(n, cli.ExitYes, "check", "kv", "--direct")
	require.Contains(t, text, `isLeader runs in the default container of each pod: ["/role" "--now"]`)
	require.Regexp(t, `no +kv-zone-a-0 .*\n +yes +kv-zone-a-1\n +no +kv-zone-a-2`, text)
	require.Equal(t, "Bearer swordfish", members.Calls("/health")[0].Header.Get("Authorization"))
	require.NotRegexp(t, "swordfish|follower", text)
	require.Len(t, members.Calls("/role"), 3)
	require.Empty(t, members.Calls("/step-down"))
}

func TestCheckReachesPodsThroughAPortForward(t *testing.T) {
	n := namespace(t)
	members := n.Members("kv", 3)
	members.Zones().Settled()
	members.Lead(2)
	members.Refuse("/health", 0)
	servePortForward(n, members)
	group := n.RolloutGroup("kv").Create(`checks:
  safeToStop: {http: {port: admin, path: /health}, from: Peers, timeout: 30s}
  isLeader: {http: {port: admin, path: /role}, expect: {body: leader}, timeout: 30s}`)

	text := plugin(n, cli.ExitNo, "check", "kv")
	require.Regexp(t, `(?s)peers:\n +yes +kv-zone-a-0\n +no +kv-zone-a-1 +pod kv-zone-a-1 waits for pod kv-zone-a-0`, text)
	require.Regexp(t, `(?s)isLeader \(http\).*yes +kv-zone-a-2\n`, text)

	grantAccount(n, "viewer", "get,list pods,statefulsets,rolloutgroups")
	require.Contains(t, plugin(n, cli.ExitError, "check", "kv", "--as=system:serviceaccount:"+n.Name+":viewer"),
		"you lack create on pods/portforward")
	require.Len(t, members.Calls("/health"), 3)

	require.NoError(t, group.Patch(bed.Nested("spec.checks.safeToStop.http.port", 1)))
	require.Contains(t, plugin(n, cli.ExitError, "check", "kv"), "check its scheme and port")
}

// servePortForward registers the pods' node, with a kubelet that forwards connections to their port.
func servePortForward(n *bed.Namespace, members *bed.Members) {
	n.T.Helper()
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
			return
		}
		opened := make(chan httpstream.Stream, 2)
		tunnel := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(s httpstream.Stream, sent <-chan struct{}) error {
			go func() {
				<-sent
				opened <- s
			}()
			return nil
		})
		if tunnel == nil {
			return
		}
		defer func() { _ = tunnel.Close() }()
		failures, data := <-opened, <-opened
		if data.Headers().Get(corev1.StreamType) != corev1.StreamTypeData {
			failures, data = data, failures
		}
		ordinal, _ := strconv.Atoi(r.URL.Path[strings.LastIndex(r.URL.Path, "-")+1:])
		pod, err := new(net.Dialer).DialContext(n.T.Context(), "tcp", members.Address(ordinal))
		if err != nil {
			return
		}
		defer func() { _ = pod.Close() }()
		if data.Headers().Get(corev1.PortHeader) == members.Port {
			go func() { _, _ = io.Copy(pod, data) }()
			_, _ = io.Copy(data, pod)
			_ = data.Close()
		} else {
			_, _ = io.WriteString(failures, "connection refused")
		}
		_ = failures.Close()
		<-tunnel.CloseChan()
	}))
	n.T.Cleanup(kubelet.Close)
	address := netip.MustParseAddrPort(kubelet.Listener.Addr().String())
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name + "-a"}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.Addr().String()}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(address.Port())
	_, err := n.Kube.CoreV1().Nodes().Create(n.T.Context(), node, metav1.CreateOptions{})
	require.NoError(n.T, err)
}
