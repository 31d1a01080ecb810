package testbed

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// MethodExec is the Method of a Call that is a command. Its Header has the Container and each Argument.
const MethodExec = "EXEC"

// ServeExec registers the node of these StatefulSets' pods, with a kubelet to which the API server can send commands.
// No program runs: a command goes to the Handler whose path is the program's name. The reply's body is the standard
// output, and the exit code is 0 for the status 200 and otherwise 1.
func (n *Namespace) ServeExec(sets ...*Members) {
	n.T.Helper()
	routes := http.NewServeMux()
	routes.HandleFunc("/exec/{namespace}/{pod}/{container}", func(w http.ResponseWriter, r *http.Request) {
		for _, m := range sets {
			suffix, found := strings.CutPrefix(r.PathValue("pod"), m.Name+"-")
			if ordinal, err := strconv.Atoi(suffix); found && err == nil {
				m.exec(ordinal, w, r)
				return
			}
		}
		http.NotFound(w, r)
	})
	kubelet := httptest.NewTLSServer(routes)
	n.T.Cleanup(kubelet.Close)
	host, port, err := net.SplitHostPort(kubelet.Listener.Addr().String())
	require.NoError(n.T, err)

	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name + "-a"}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: host}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = mustPort(n.T, port)
	_, err = n.Kube.CoreV1().Nodes().Create(n.T.Context(), node, metav1.CreateOptions{})
	require.NoError(n.T, err)
}

func (m *Members) exec(ordinal int, w http.ResponseWriter, r *http.Request) {
	connection, streams := acceptStreams(w, r)
	if connection == nil {
		return
	}
	defer func() { _ = connection.Close() }()

	command := r.URL.Query()[corev1.ExecCommandParam]
	request := r.Clone(r.Context())
	request.Method, request.URL.Path = MethodExec, command[0]
	request.Header = http.Header{"Container": {r.PathValue("container")}, "Argument": command[1:]}
	reply := httptest.NewRecorder()
	m.serve(ordinal, reply, request)

	result := metav1.Status{Status: metav1.StatusSuccess}
	if reply.Code != http.StatusOK {
		result = metav1.Status{
			Status: metav1.StatusFailure, Reason: remotecommand.NonZeroExitCodeReason,
			Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: remotecommand.ExitCodeCauseType, Message: "1"}}},
		}
	}
	if stdout := streams[corev1.StreamTypeStdout]; stdout != nil {
		_, _ = reply.Body.WriteTo(stdout)
	}
	_ = json.NewEncoder(streams[corev1.StreamTypeError]).Encode(result)
	for _, stream := range streams {
		_ = stream.Close()
	}
	select {
	case <-connection.CloseChan():
	case <-m.n.T.Context().Done():
	}
}

// acceptStreams upgrades the request of an exec, and waits until the client has opened the streams that it asked for.
// It returns them by their type, or no connection if that fails.
func acceptStreams(w http.ResponseWriter, r *http.Request) (httpstream.Connection, map[string]httpstream.Stream) {
	if _, err := httpstream.Handshake(r, w, []string{remotecommand.StreamProtocolV4Name}); err != nil {
		return nil, nil
	}
	optional := []string{corev1.ExecStdinParam, corev1.ExecStdoutParam, corev1.ExecStderrParam}
	count := 1 + len(slices.DeleteFunc(optional, func(name string) bool { return !r.URL.Query().Has(name) }))
	opened := make(chan httpstream.Stream, count)
	connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(s httpstream.Stream, sent <-chan struct{}) error {
		go func() {
			<-sent
			opened <- s
		}()
		return nil
	})
	if connection == nil {
		return nil, nil
	}
	streams := map[string]httpstream.Stream{}
	for range count {
		select {
		case stream := <-opened:
			streams[stream.Headers().Get(corev1.StreamType)] = stream
		case <-connection.CloseChan():
			return nil, nil
		}
	}
	return connection, streams
}
