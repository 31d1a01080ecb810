package testbed

import (
	"crypto/rand"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/klog/v2"
)

// Plane is a running control plane with the chart's CRDs installed.
type Plane struct {
	// Dir holds logs and keys. It is kept after a failure.
	Dir        string
	Kubeconfig string
	Config     *rest.Config
	Kube       kubernetes.Interface
	Dynamic    dynamic.Interface
	// Binary is the operator that Start runs.
	Binary string

	t         T
	apiServer *Process
	release   string
	load      externalMetrics
}

var silenceClients = sync.OnceFunc(func() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) })

// StartPlane starts a control plane that ends with t.
func StartPlane(t T, apiServerFlags ...string) *Plane {
	t.Helper()
	silenceClients()
	dir, err := os.MkdirTemp("", "echelon-")
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the logs are in %s", dir)
			dir = filepath.Join(dir, "etcd")
		}
		_ = os.RemoveAll(dir)
	})
	plane := &Plane{Dir: dir, t: t}

	etcd, port, token := "http://127.0.0.1:"+FreePort(t), FreePort(t), rand.Text()
	plane.spawn("etcd", "--data-dir="+filepath.Join(dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+etcd, "--advertise-client-urls="+etcd, "--listen-peer-urls=http://127.0.0.1:"+FreePort(t))
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	require.NoError(t, err)
	keyFile := plane.WriteFile("accounts.key", key)
	plane.apiServer = plane.spawn("kube-apiserver", append(apiServerFlags,
		"--etcd-servers="+etcd, "--cert-dir="+dir, "--secure-port="+port,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--authorization-mode=RBAC",
		"--token-auth-file="+plane.WriteFile("tokens", []byte(token+",admin,admin,system:masters\n")),
		"--service-account-issuer=https://localhost",
		"--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile,
		"--disable-admission-plugins=ServiceAccount",
		// Cluster IPs on loopback let Route stand in for kube-proxy.
		"--service-cluster-ip-range=127.64.0.0/16")...)

	plane.Config = &rest.Config{
		Host: "https://127.0.0.1:" + port, BearerToken: token, QPS: -1, WarningHandler: rest.NoWarnings{},
		TLSClientConfig: rest.TLSClientConfig{Insecure: true},
	}
	plane.Kube, plane.Dynamic = kubernetes.NewForConfigOrDie(plane.Config), dynamic.NewForConfigOrDie(plane.Config)
	plane.Kubeconfig = plane.WriteKubeconfig(plane.Config.Host, "default", clientcmdapi.AuthInfo{Token: token})
	plane.awaitAPIServer()
	version, err := plane.Kube.Discovery().ServerVersion()
	require.NoError(t, err)
	plane.release = version.GitVersion

	plane.spawn("kube-controller-manager", "--kubeconfig="+plane.Kubeconfig, "--secure-port=0", "--leader-elect=false",
		"--controllers=statefulset,horizontalpodautoscaling,disruption,"+
			"garbagecollector,namespace,resourcequota,deployment,replicaset",
		"--use-service-account-credentials", "--kube-api-qps=1000", "--kube-api-burst=1000",
		"--horizontal-pod-autoscaler-sync-period=1s")
	crds := Path("deploy", "chart", "crds")
	Output(t, plane.kubectl(t, "apply", "-f", crds))
	Output(t, plane.kubectl(t, "wait", "--for=condition=Established", "-f", crds))
	plane.startKubelet()
	return plane
}

func (plane *Plane) spawn(name string, args ...string) *Process {
	return Spawn(plane.t, plane.Dir, Tool(plane.t, name), args, nil)
}

func (plane *Plane) awaitAPIServer() {
	Await(plane.t, "the API server is ready", func() bool {
		require.True(plane.t, plane.apiServer.Running(), "kube-apiserver has exited; see %s", plane.apiServer.LogFile)
		return plane.Kube.Discovery().RESTClient().Get().AbsPath("/readyz").Do(plane.t.Context()).Error() == nil
	})
}

// requireChosenRelease checks that the API server is of the release that KUBERNETES names, if it names one.
// Each test has to call it: Go keys a cached result on the variables that tests read, but not on those that
// TestMain or a child process reads, and would otherwise answer for one release with the result of another.
func (plane *Plane) requireChosenRelease(t T) {
	t.Helper()
	if chosen := os.Getenv("KUBERNETES"); chosen != "" {
		require.Equal(t, "v"+chosen, plane.release, "the release of kube-apiserver")
	}
}

// RestartAPIServer kills the API server and returns when it serves again.
func (plane *Plane) RestartAPIServer() {
	plane.apiServer.Kill()
	plane.apiServer.Launch()
	plane.awaitAPIServer()
}

// Build compiles a command of the project and returns its path.
func (plane *Plane) Build(command string, flags ...string) string {
	binary := filepath.Join(plane.Dir, command)
	args := append(append([]string{"build", "-o", binary}, flags...), "./cmd/"+command)
	build := exec.CommandContext(plane.t.Context(), "go", args...)
	build.Dir = Path()
	Output(plane.t, build)
	return binary
}

// WriteFile stores a file in the plane's directory and returns its path.
func (plane *Plane) WriteFile(name string, data []byte) string {
	path := filepath.Join(plane.Dir, name)
	require.NoError(plane.t, os.WriteFile(path, data, 0o600))
	return path
}

// WriteKubeconfig returns the path of a new kubeconfig.
func (plane *Plane) WriteKubeconfig(server, namespace string, user clientcmdapi.AuthInfo) string {
	data, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: "testbed",
		Contexts: map[string]*clientcmdapi.Context{
			"testbed": {Cluster: "testbed", AuthInfo: "testbed", Namespace: namespace},
		},
		Clusters: map[string]*clientcmdapi.Cluster{
			"testbed": {Server: server, InsecureSkipTLSVerify: strings.HasPrefix(server, "https:")},
		},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"testbed": &user},
	})
	require.NoError(plane.t, err)
	return plane.WriteFile("kubeconfig-"+rand.Text()[:6], data)
}

func (plane *Plane) kubectl(t T, args ...string) *exec.Cmd {
	flags := []string{"--kubeconfig=" + plane.Kubeconfig, "--cache-dir=" + filepath.Join(plane.Dir, "cache")}
	return exec.CommandContext(t.Context(), Tool(t, "kubectl"), append(flags, args...)...)
}
