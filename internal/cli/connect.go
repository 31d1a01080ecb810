package cli

import (
	"cmp"
	"log/slog"

	discoveryclient "k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	policyclient "k8s.io/client-go/kubernetes/typed/policy/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/liveness"
	"echelon.dev/echelon/internal/workload/statefulset"
)

// session holds the clients for a cluster. They act with the user's own permissions.
type session struct {
	// namespace is "" for all namespaces.
	namespace string
	tracker   string
	// otherKinds is the value of --workloads.
	otherKinds []string

	// config is for the requests that open a stream.
	config *rest.Config

	apps           appsclient.AppsV1Interface
	workloads      statefulset.Adapter
	core           coreclient.CoreV1Interface
	policy         policyclient.PolicyV1Interface
	authentication authenticationclient.AuthenticationV1Interface
	authorization  authorizationclient.AuthorizationV1Interface
	coordination   coordinationclient.CoordinationV1Interface
	dynamic        dynamic.Interface
	metadata       metadata.Interface
	kinds          *discoveryclient.DiscoveryClient
	references     *discovery.Inspector
	permissions    *kube.Permissions
	// nodes is kept from one read of the cluster to the next, so that a command that polls sees the Leases being renewed.
	nodes *liveness.Leases

	// context is the name of the kubeconfig's context, and openPeer connects to another cluster.
	context      string
	peerContexts map[string]string
	openPeer     func(cluster, namespace string) (*session, *group.ClusterError)
}

func (a *app) connect() (*session, error) {
	namespace, err := a.namespace()
	if err != nil {
		return nil, err
	}
	config, err := a.kubeconfig.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	s, err := a.newSession(config, namespace)
	if err != nil {
		return nil, err
	}
	raw, err := a.kubeconfig.ToRawKubeConfigLoader().RawConfig()
	s.context, s.openPeer = cmp.Or(*a.kubeconfig.Context, raw.CurrentContext), a.peerOpener()
	s.peerContexts = a.peerContexts
	return s, err
}

func (a *app) newSession(config *rest.Config, namespace string) (*session, error) {
	config.QPS = -1
	config.WarningHandler = rest.NewWarningWriter(a.ErrOut, rest.WarningWriterOptions{Deduplicate: true})
	d := &kube.Dialer{Config: config}
	d.Client, d.Err = rest.HTTPClientFor(config)
	s := &session{
		namespace:      namespace,
		tracker:        a.tracker,
		otherKinds:     a.otherKinds,
		config:         config,
		apps:           kube.Dial(d, appsclient.NewForConfigAndClient),
		core:           kube.Dial(d, coreclient.NewForConfigAndClient),
		policy:         kube.Dial(d, policyclient.NewForConfigAndClient),
		authentication: kube.Dial(d, authenticationclient.NewForConfigAndClient),
		authorization:  kube.Dial(d, authorizationclient.NewForConfigAndClient),
		dynamic:        kube.Dial(d, dynamic.NewForConfigAndClient),
		metadata:       kube.Dial(d, metadata.NewForConfigAndClient),
		coordination:   kube.Dial(d, coordinationclient.NewForConfigAndClient),
		nodes:          liveness.NewLeases(func([]string) {}),
		kinds:          kube.Dial(d, discoveryclient.NewDiscoveryClientForConfigAndClient),
	}
	if d.Err != nil {
		return nil, d.Err
	}
	s.workloads.API = s.apps
	s.permissions = kube.NewPermissions(s.authorization.SelfSubjectAccessReviews(), slog.New(slog.DiscardHandler))
	s.references = discovery.NewInspector(s.kinds, s.permissions)
	return s, nil
}
