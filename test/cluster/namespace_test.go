//go:build cluster

package cluster

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/test/testbed"
)

const (
	// patience bounds every wait. It is generous, since no test measures speed.
	patience = 4 * time.Minute
	interval = time.Second

	operatorSelector = "app.kubernetes.io/name=echelon"
)

// namespace has a release of Echelon, which serves it alone.
type namespace struct {
	t       *testing.T
	name    string
	release release
}

// install follows docs/install.md. A setting is a value of the chart, as NAME=VALUE.
func install(t *testing.T, name string, r release, settings ...string) *namespace {
	t.Helper()
	n := &namespace{t: t, name: name, release: r}
	t.Cleanup(n.remove)
	set := strings.Join(append(settings, "image.repository="+operatorImage), ",")
	n.helm("install", "echelon", r.chart(), "--create-namespace", "--set", set, "--wait")
	return n
}

// in returns the namespace for use in a subtest.
func (n *namespace) in(t *testing.T) *namespace {
	t.Helper()
	return &namespace{t: t, name: n.name, release: n.release}
}

func (n *namespace) remove() {
	if n.t.Failed() {
		n.describe()
		if os.Getenv("KEEP") != "" {
			return
		}
	}
	n.helm("uninstall", "echelon")
	n.kubectl("delete", "namespace", n.name, "--wait=false")
}

func (n *namespace) describe() {
	for _, command := range [][]string{
		{n.release.plugin(), "status"},
		{"kubectl", "get", "pods,statefulsets", "--output=wide"},
		{"kubectl", "get", "events", "--field-selector=type=Warning"},
		{"kubectl", "logs", "--selector=" + operatorSelector, "--prefix", "--tail=60", "--request-timeout=10s"},
	} {
		output, err := n.try("", command[0], command[1:]...)
		n.t.Logf("%s:\n%s", strings.Join(command, " "), output)
		if err != nil {
			n.t.Log(err)
		}
	}
}

// try runs kubectl, helm or the plugin on the namespace.
// It returns the standard output, and the standard error in its error.
// With a home of their own, these programs neither read the user's settings nor leave caches behind.
func (n *namespace) try(input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience+time.Minute) // cleanups outlive the test's context
	defer cancel()
	endOfFlags := slices.Index(args, "--")
	if endOfFlags < 0 {
		endOfFlags = len(args)
	}
	command := exec.CommandContext(ctx, program, slices.Insert(slices.Clone(args), endOfFlags, "--namespace", n.name)...)
	command.Env = []string{"HOME=" + filepath.Join(*work, "home"), "KUBECONFIG=" + os.Getenv("KUBECONFIG")}
	var stderr bytes.Buffer
	command.Stdin, command.Stderr = strings.NewReader(input), &stderr
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", filepath.Base(program), strings.Join(args, " "), err, &stderr)
	}
	return string(output), err
}

func (n *namespace) run(input, program string, args ...string) string {
	n.t.Helper()
	output, err := n.try(input, program, args...)
	require.NoError(n.t, err, output)
	return output
}

func (n *namespace) kubectl(args ...string) string {
	n.t.Helper()
	return n.run("", "kubectl", args...)
}

func (n *namespace) helm(args ...string) string {
	n.t.Helper()
	return n.run("", "helm", args...)
}

func (n *namespace) apply(manifest string) {
	n.t.Helper()
	n.run(manifest, "kubectl", "apply", "--filename=-")
}

// await waits until a check passes, and logs how long that took.
func (n *namespace) await(what string, check func(c *assert.CollectT)) {
	n.t.Helper()
	began := time.Now()
	require.EventuallyWithT(n.t, check, patience, interval, "waiting until %s", what)
	n.t.Logf("%s after %s", what, time.Since(began).Round(time.Second))
}

func (n *namespace) pods(t require.TestingT, selector string) []corev1.Pod {
	list, err := kube.CoreV1().Pods(n.name).List(n.t.Context(), metav1.ListOptions{LabelSelector: selector})
	require.NoError(t, err)
	return list.Items
}

// electedReplica returns the operator's pod that holds the Lease.
func (n *namespace) electedReplica(t require.TestingT) corev1.Pod {
	lease, err := kube.CoordinationV1().Leases(n.name).Get(n.t.Context(), "echelon", metav1.GetOptions{})
	require.NoError(t, err)
	require.NotNil(t, lease.Spec.HolderIdentity)
	pods := n.pods(t, operatorSelector)
	i := slices.IndexFunc(pods, func(pod corev1.Pod) bool {
		return strings.HasPrefix(*lease.Spec.HolderIdentity, pod.Name)
	})
	require.NotEqual(t, -1, i, "%q is none of the operator's pods", *lease.Spec.HolderIdentity)
	return pods[i]
}

// awaitReplicas waits until the operator has two Ready pods and no others, one of which is elected.
func (n *namespace) awaitReplicas() (pods []corev1.Pod) {
	n.t.Helper()
	n.await("the operator has two replicas", func(c *assert.CollectT) {
		pods = n.pods(c, operatorSelector)
		require.Len(c, pods, 2)
		require.True(c, testbed.Serving(&pods[0]) && testbed.Serving(&pods[1]))
		n.electedReplica(c)
	})
	return pods
}
