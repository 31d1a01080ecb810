package e2e

import (
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

const peerAccount = "echelon-peer"

// awaitBinding waits until the API server has seen the binding that lets an account watch the ledger of the group db.
func awaitBinding(n *bed.Namespace, account string) {
	bed.Await(n.T, account+" is bound", func() bool {
		_, err := n.TryKubectl("", "auth", "can-i", "watch", "configmaps/echelon-db",
			"--as=system:serviceaccount:"+n.Name+":"+account)
		return err == nil
	})
}

// clientWithPeerToken returns a client that has only a token of the account that the chart's Secret names. The testbed
// runs no controller that would put one in the Secret.
func clientWithPeerToken(t *testing.T, n *bed.Namespace) kubernetes.Interface {
	t.Helper()
	secret, err := n.Kube.CoreV1().Secrets(n.Name).Get(t.Context(), peerAccount, metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, corev1.SecretTypeServiceAccountToken, secret.Type)
	api := rest.AnonymousClientConfig(n.Config)
	api.BearerToken = strings.TrimSpace(n.Kubectl("create", "token", secret.Annotations[corev1.ServiceAccountNameKey]))
	client, err := kubernetes.NewForConfig(api)
	require.NoError(t, err)
	return client
}

func TestTheChartsRoleForPeersIsEnoughAndDisruptsNothing(t *testing.T) {
	clusters := connected(t, 2)
	east, west := clusters[0], clusters[1]
	ref := west.Template("db", 2)
	zones := clusters.Group("db", 1, bed.Mirror(ref), bed.Annotation(settings.KeyMirrorCluster, "west"),
		bed.Annotation(settings.KeyShare, "1"))
	for _, c := range clusters {
		// No kubelet mounts the Secret here, so the last flag names the file.
		installChart(c.Namespace, bed.Chart(), fmt.Sprintf(`
clusters: {name: %s, peersSecret: peers, peerAccess: {enabled: true, groups: [db], references: %t}}
workloads: [deployments.apps]
webhooks: {enabled: false}
extraArgs: ["-cluster.peers=%s"]`, c.Called, c == west, c.Peers))
		awaitBinding(c.Namespace, "echelon")
		awaitBinding(c.Namespace, peerAccount)
	}
	wires := []*bed.Wire{east.To["west"], west.To["east"]}
	for _, wire := range wires {
		wire.ActAs(peerAccount)
	}
	for _, c := range clusters {
		c.Operator = c.RunDeployment("echelon", "")
	}

	zones.ListedIn("db")
	zones.Deploy("app:v2")
	bed.AwaitFor(t, afterAHold, "the rollout completes", zones.On("app:v2"))
	ref.Scale(4)
	bed.AwaitFor(t, afterAHold, "both zones follow the reference", zones.At(2))
	bed.AwaitFor(t, afterAHold, "the first cluster writes its status", ref.Shows(4))
	for _, wire := range wires {
		require.True(t, slices.ContainsFunc(wire.Requests(), bed.Request.Writes), "the status or the ledger is written")
		for _, r := range wire.Requests() {
			optional := strings.Contains(r.Path, "/customresourcedefinitions")
			require.True(t, r.Status != http.StatusForbidden || optional, "%s %s is forbidden", r.Method, r.Path)
		}
	}
	for _, c := range clusters {
		require.Empty(t, c.Operator.Requests(func(r bed.Request) bool { return r.Status == http.StatusForbidden }))
	}

	t.Log("the token reads the ledger, and can do no harm")
	client, ctx := clientWithPeerToken(t, east.Namespace), t.Context()
	configMaps := client.CoreV1().ConfigMaps(east.Name)
	bed.Await(t, "the token is accepted", func() bool {
		_, err := configMaps.Get(ctx, "echelon-db", metav1.GetOptions{})
		return err == nil
	})
	_, readOther := configMaps.Get(ctx, "echelon-other", metav1.GetOptions{})
	_, listAll := configMaps.List(ctx, metav1.ListOptions{})
	_, patchZone := client.AppsV1().StatefulSets(east.Name).
		Patch(ctx, zones[0].Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
	deletePod := client.CoreV1().Pods(east.Name).Delete(ctx, zones[0].Pod(0), metav1.DeleteOptions{})
	for i, err := range []error{readOther, listAll, patchZone, deletePod} {
		require.True(t, apierrors.IsForbidden(err), "request %d: %v", i, err)
	}
}

func TestTheChartMountsThePeersSoThatAChangeReachesThePod(t *testing.T) {
	objects := renderChart(t, namespace(t), "clusters: {name: east, peersSecret: peers}")
	pod := rendered[appsv1.Deployment](t, objects, "Deployment/echelon").Spec.Template.Spec
	flags, err := config.Parse(pod.Containers[0].Args, io.Discard)
	require.NoError(t, err)
	require.Equal(t, "east", flags.Cluster.Name)
	require.Equal(t, "kubeconfig", path.Base(flags.Cluster.Peers))
	require.Equal(t, []corev1.VolumeMount{
		{Name: pod.Volumes[0].Name, MountPath: path.Dir(flags.Cluster.Peers), ReadOnly: true},
	}, pod.Containers[0].VolumeMounts)
	require.Equal(t, &corev1.SecretVolumeSource{SecretName: "peers"}, pod.Volumes[0].Secret)
	require.NotContains(t, objects, "ServiceAccount/"+peerAccount)
}

func TestPeersMayWriteOnlyWhatTheValuesName(t *testing.T) {
	n := namespace(t)
	const create, status = "[create] [configmaps] []", "[patch] [replicatemplates/status] []"
	for values, want := range map[string][]string{
		"groups: [db, a.statefulset]}}": {"[get list watch update] [configmaps] [echelon-db echelon-a.statefulset]", create},
		`groups: ["*"]}}`:               {"[get list watch update] [configmaps] []", create},
		"references: true}}":            {status},

		"groups: [db], references: true}}\ndryRun: true": nil,
	} {
		objects := renderChart(t, n, "clusters: {name: east, peerAccess: {enabled: true, "+values)
		var writing []string
		for _, rule := range rendered[rbacv1.Role](t, objects, "Role/echelon."+n.Name+".peer").Rules {
			if !slices.Contains([]string{"get", "list watch", "get list watch"}, strings.Join(rule.Verbs, " ")) {
				writing = append(writing, fmt.Sprint(rule.Verbs, rule.Resources, rule.ResourceNames))
			}
		}
		require.Equal(t, want, writing, values)
	}

	objects := renderChart(t, n, `
namespaces: ["*"]
references: [{apiGroup: example.com, resource: fleets, clusterScoped: true}]
clusters: {peerAccess: {enabled: true, references: true, serviceAccount: false, subjects: [{kind: User, name: west}]}}`)
	for _, role := range []string{".peer", ".peer-references"} {
		binding := rendered[rbacv1.ClusterRoleBinding](t, objects, "ClusterRoleBinding/echelon."+n.Name+role)
		require.Equal(t, []rbacv1.Subject{{Kind: "User", Name: "west"}}, binding.Subjects)
	}
	require.NotContains(t, objects, "Secret/"+peerAccount)
}

func TestContradictoryValuesForClustersAreNamed(t *testing.T) {
	n := namespace(t)
	access := func(values string) string {
		return "clusters: {name: a, peerAccess: {enabled: true, " + values + "}}\n"
	}
	for values, says := range map[string]string{
		"clusters: {name: East}":     "/clusters/name",
		"clusters: {peersSecret: a}": "clusters.name: it is required",

		access(""):                  "clusters.peerAccess: it would grant nothing",
		access("groups: [My.DB]"):   "/clusters/peerAccess/groups/0",
		access(`groups: ["*", db]`): "* stands for every group",

		access("groups: [db], serviceAccount: false"):                       "subjects: it is required",
		access("groups: [db], subjects: [{kind: ServiceAccount, name: a}]"): "give a namespace for a ServiceAccount",
		access("groups: [db]") + "rbac: {create: false}":                    "rbac.create is false",
		access("groups: [db]") + "serviceAccount: {name: echelon-peer}":     "serviceAccount.name: clusters.peerAccess",
	} {
		_, err := n.TryHelm(values, "template", "echelon", bed.Chart())
		require.ErrorContains(t, err, says, values)
	}
}

func TestALedgerThatIsGrantedLaterIsUsedWithoutARestart(t *testing.T) {
	clusters := connected(t, 2)
	east, west := clusters[0], clusters[1]
	zones := clusters.Group("db", 1)
	const values = "clusters: {name: east, peerAccess: {enabled: true, groups: [%s]}}\nwebhooks: {enabled: false}"
	installChart(east.Namespace, bed.Chart(), fmt.Sprintf(values, "other"))
	west.To["east"].ActAs(peerAccount)
	clusters.Start()
	awaitPage(west, "forbids its use")

	east.Helm(fmt.Sprintf(values, "other, db"), "upgrade", "echelon", bed.Chart())
	zones.Deploy("app:v2")
	bed.AwaitFor(t, afterAHold, "the group rolls", zones.On("app:v2"))
}
