package operator

import (
	"context"
	"net/http"

	discoveryclient "k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	admissionclient "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"echelon.dev/echelon/internal/approval"
	"echelon.dev/echelon/internal/check"
	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/controller"
	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/health"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/liveness"
	"echelon.dev/echelon/internal/peer"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/podclient"
	"echelon.dev/echelon/internal/status"
	"echelon.dev/echelon/internal/telemetry"
	"echelon.dev/echelon/internal/webhook"
	"echelon.dev/echelon/internal/workload/adapters"
	"echelon.dev/echelon/internal/workload/statefulset"
)

type parts struct {
	admission admissionclient.AdmissionregistrationV1Interface
	leases    coordinationclient.LeasesGetter

	cluster    *cluster.Cluster
	nodes      *liveness.Leases
	references *discovery.Layer
	events     *status.EventRecorder
	controller *controller.Controller
	webhooks   *webhook.Webhooks
}

// assemble builds the parts. It starts only the work that runs on demand, which ends with the context.
func (o *operator) assemble(ctx context.Context) error {
	api, err := loadClientConfig(&o.Kubernetes)
	if err != nil {
		return err
	}
	clientMetrics := telemetry.NewClients(o.registry)
	transport, err := rest.TransportFor(api)
	if err != nil {
		return err
	}
	transport = clientMetrics.API(o.tracing.Transport(o.contact.follow(transport)))
	transport = withRateLimit(transport, o.Kubernetes, o.registry)
	transport = withHeaderAndTimeout(transport, o.Kubernetes)
	if o.DryRun {
		transport = readOnly(transport)
	}
	dialer := &kube.Dialer{Config: api, Client: &http.Client{Transport: transport}}

	queue := controller.NewQueue(o.registry)
	sets := statefulset.Adapter{API: kube.Dial(dialer, appsclient.NewForConfigAndClient)}
	c := &cluster.Cluster{
		Cache:     cluster.NewCache(queue.Add),
		Log:       o.log,
		Shadow:    o.DryRun,
		Workloads: sets,
		Templates: sets,
		Core:      kube.Dial(dialer, coreclient.NewForConfigAndClient),
		Dynamic:   kube.Dial(dialer, dynamic.NewForConfigAndClient),
		Metadata:  kube.Dial(dialer, metadata.NewForConfigAndClient),
	}
	o.admission = kube.Dial(dialer, admissionclient.NewForConfigAndClient)
	o.leases = kube.Dial(dialer, coordinationclient.NewForConfigAndClient)
	reviews := kube.Dial(dialer, authorizationclient.NewForConfigAndClient)
	kinds := kube.Dial(dialer, discoveryclient.NewDiscoveryClientForConfigAndClient)
	if dialer.Err != nil {
		return dialer.Err
	}
	c.Permissions = kube.NewPermissions(reviews.SelfSubjectAccessReviews(), o.log)
	o.cluster = c
	o.events = status.NewEventRecorder(ctx, c.Core, c.Permissions)
	o.references = discovery.New(ctx, discovery.Options{
		Discovery: kinds, Dynamic: c.Dynamic, Metadata: c.Metadata, Permissions: c.Permissions,
		Interval: o.PollInterval, AllNamespaces: o.Kubernetes.Namespaces[0] == "", Changed: queue.Add,
	})

	for _, kind := range o.Workloads {
		c.OtherKinds = append(c.OtherKinds, adapters.For(o.references.Scalable(kind), c.Dynamic))
	}
	peers, err := o.peers(ctx, queue.Add)
	if err != nil {
		return err
	}
	clusters := &peer.Clusters{Self: o.Cluster.Name, Local: c, Link: peers.Link}
	references := peer.References{Peers: peers, Self: o.Cluster.Name, Local: o.references}

	configMaps := func(namespace string) ledgerstore.ConfigMaps { return c.Core.ConfigMaps(namespace) }
	o.nodes = liveness.NewLeases(c.WakeNodes)
	toPods := clientMetrics.Pods(o.tracing.Transport(podTransport()))
	pods := podclient.New(toPods, o.Kubernetes.ClusterDomain, o.PodTimeout).
		AlsoByIP(c.Locate, o.nodes.Silent, clientMetrics.Pods(o.tracing.Transport(podclient.DirectTransport())))
	ledgers := ledgerstore.NewStore(configMaps, c.Permissions, !o.LeaderElect)
	ledgers.Restores = !o.DryRun
	ledgers.Labels = o.LedgerLabels
	var events status.Events = o.events
	if o.DryRun {
		events = noEvents{}
	}
	reporter := status.NewReporter(o.log, events)
	monitor := &liveness.Monitor{
		Leases: o.nodes, Renewal: liveness.Renewals(o.leases, c.Permissions), Changed: queue.Add,
		Announce: reporter.Announce, Go: func(work func(context.Context)) { go work(ctx) },
	}
	if !o.DryRun {
		monitor.Probe = liveness.Probe
	}
	prometheus, err := health.New(o.PrometheusURL, o.Prometheus, o.tracing.Transport)
	if err != nil {
		return err
	}
	approvals := &approval.Approvals{
		Core: c.Core, Home: o.Kubernetes.Home, SecretName: o.ApprovalKeySecret, Labels: o.LedgerLabels,
	}
	calls := podcall.Engine{Pods: pods, Health: prometheus, Checks: &check.Client{
		Dial: check.DialIP, Exec: check.ExecThroughAPI(api, c.Core.RESTClient()), Secret: check.SecretsFrom(c.Core),
		Prometheus: prometheus, Approved: approvals.Verify, ClusterDomain: o.Kubernetes.ClusterDomain,
	}}
	g := &guard.Guard{
		Cluster: clusters, FirstCluster: clusters.First, Writer: c, Calls: calls, Liveness: monitor, Changed: queue.Add,
		Ledgers: &ledgerstore.Stores{Local: ledgers, Self: o.Cluster.Name, Open: peers.Ledgers}, FinishWrites: true,
	}
	sharedLedgers := &peer.LedgerWatches{Peers: peers, Self: o.Cluster.Name, Local: c, Refresh: g.Refresh}
	if !o.DryRun {
		g.Go = monitor.Go
	}
	if o.UseTracker {
		g.Tracker = ledgerstore.NewTracker(configMaps, c.Permissions, o.TrackerName)
	}
	copies := &cluster.Copies{Cluster: c, Adapter: sets, Signer: approvals, Labels: o.LedgerLabels}
	o.webhooks = &webhook.Webhooks{
		Cluster: c, Parents: o.references, References: references, Guard: g,
		AccessReviews: reviews.SubjectAccessReviews(), Approvals: approvals, Copies: copies,
		Metrics: webhook.NewMetrics(o.registry), Log: o.log,
		Namespaces: o.Kubernetes.Namespaces, Synced: o.synced, Shadow: o.DryRun,
	}
	o.controller = controller.New(controller.Options{
		Queue: queue, Cluster: c, References: references, Guard: g, FollowLedger: sharedLedgers.Follow,
		Volumes: &cluster.Volumes{Cluster: c, Go: monitor.Go}, Copies: copies,
		Calls:    calls,
		Reporter: reporter, Metrics: controller.NewMetrics(o.Kubernetes.MultiNamespace()), Log: o.log,
		CountVerdict: o.webhooks.Metrics.Count, Replicated: o.LeaderElect, Shadow: o.DryRun,
		ReadyTimePatchTimeout: o.ReadyTimePatchTimeout,
	})
	return nil
}
