package peer

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	discoveryclient "k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/telemetry"
	"echelon.dev/echelon/internal/version"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/workload/adapters"
	"echelon.dev/echelon/internal/workload/statefulset"
)

// Options are what Peers needs.
type Options struct {
	// Kubeconfig returns the file as it is now.
	Kubeconfig func() *Kubeconfig
	// Wrap adds to the transport what every request of the operator gets.
	Wrap func(http.RoundTripper) http.RoundTripper
	// Workloads are the kinds besides StatefulSets whose objects can be zones.
	Workloads []string
	// PollInterval is how often a reference is polled when it cannot be watched.
	PollInterval time.Duration
	Log          *slog.Logger
	// Changed is called for a group of this cluster that a change in another one affects. It must not block.
	Changed func(group.Key)
}

// Peers reaches the other clusters for the operator. It makes no request to a cluster until a group names it.
type Peers struct {
	Options

	ctx context.Context //nolint:containedctx // bounds the goroutines that are started on demand

	mu          sync.Mutex
	connections map[string]*connection
	links       map[linkID]*link
}

// NewPeers returns Peers that work until the context ends.
func NewPeers(ctx context.Context, options Options) *Peers {
	return &Peers{Options: options, ctx: ctx, connections: map[string]*connection{}, links: map[linkID]*link{}}
}

// namespaceIn returns the namespace of another cluster that stands for one of this cluster. It reports false if there
// is no context for that cluster.
func (p *Peers) namespaceIn(cluster, namespace string) (string, bool) {
	e, found := p.Kubeconfig().endpoints[cluster]
	return cmp.Or(e.namespace, namespace), found
}

// connection holds the clients of one other cluster.
type connection struct {
	// clients lacks a cache. Each link has a copy with its own.
	clients    cluster.Cluster
	references *discovery.Layer
	// followers holds this cluster's key of each group that follows a reference here, by the key that the Layer has.
	followers sync.Map
}

func (p *Peers) connection(name string) *connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.connections[name] == nil {
		p.connections[name] = p.connect(name)
	}
	return p.connections[name]
}

func (p *Peers) connect(name string) *connection {
	transport := p.Wrap(telemetry.Transport(func(request *http.Request) (*http.Response, error) {
		reply, err := p.Kubeconfig().send(name, request)
		// A watch repeats a request that fails in this way by itself, and reports nothing.
		if err != nil && request.Context().Err() == nil && request.URL.Query().Has("watch") {
			p.failLinks(name, err)
		}
		return reply, err
	}))
	// The transport puts the server in, so that the clients outlast a change of the file. They cannot fail on this one.
	dialer := &kube.Dialer{Config: &rest.Config{Host: "https://peer.invalid", QPS: -1, UserAgent: version.UserAgent()},
		Client: &http.Client{Transport: transport}}
	log := p.Log.With("cluster", name)
	reviews := kube.Dial(dialer, authorizationclient.NewForConfigAndClient)
	c := &connection{clients: cluster.Cluster{
		Workloads:   statefulset.Adapter{API: kube.Dial(dialer, appsclient.NewForConfigAndClient)},
		Core:        kube.Dial(dialer, coreclient.NewForConfigAndClient),
		Dynamic:     kube.Dial(dialer, dynamic.NewForConfigAndClient),
		Metadata:    kube.Dial(dialer, metadata.NewForConfigAndClient),
		Permissions: kube.NewPermissions(reviews.SelfSubjectAccessReviews(), log),
		Log:         log,
	}}
	c.references = discovery.New(p.ctx, discovery.Options{
		Discovery: kube.Dial(dialer, discoveryclient.NewDiscoveryClientForConfigAndClient),
		Dynamic:   c.clients.Dynamic, Metadata: c.clients.Metadata, Permissions: c.clients.Permissions,
		Interval: p.PollInterval,
		Changed: func(key group.Key) {
			if own, follows := c.followers.Load(key); follows {
				p.Changed(own.(group.Key)) //nolint:forcetypeassert // only keys are stored
			}
		},
	})
	for _, kind := range p.Workloads {
		c.clients.OtherKinds = append(c.clients.OtherKinds, adapters.For(c.references.Scalable(kind), c.clients.Dynamic))
	}
	return c
}

// Link implements Clusters.Link. The first call for a namespace starts to watch it.
func (p *Peers) Link(cluster, namespace string) Link {
	if l := p.link(cluster, namespace); l != nil {
		return l
	}
	return Broken{noContext(cluster)}
}

// link returns nil if there is no context for the cluster.
func (p *Peers) link(cluster, namespace string) *link {
	theirs, found := p.namespaceIn(cluster, namespace)
	if !found {
		return nil
	}
	id, c := linkID{cluster, namespace, theirs}, p.connection(cluster)
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.links[id]
	if l == nil {
		l = newLink(id, c.clients, p.Changed)
		p.links[id] = l
		go l.run(p.ctx, c.references, func() bool { return p.dropIfIdle(l) })
	}
	l.usedAt = time.Now()
	return l
}

// idleAfter is how long a link is kept without use. A group that needs it is reconciled more often than that.
const idleAfter = 15 * time.Minute

func (p *Peers) dropIfIdle(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := time.Since(l.usedAt) > idleAfter
	if idle {
		delete(p.links, l.linkID)
	}
	return idle
}

// outage returns why a cluster does not answer, if a link to it has found that.
func (p *Peers) outage(cluster string) *group.ClusterError {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, l := range p.links {
		if id.cluster != cluster {
			continue
		}
		if failure := l.failure(&l.requestFailure); failure != nil && failure.Code == reason.ClusterUnreachable {
			return failure
		}
	}
	return nil
}

func (p *Peers) failLinks(cluster string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, l := range p.links {
		if id.cluster == cluster {
			l.setFailure(&l.requestFailure, err)
		}
	}
}

// Broken is the Link to a cluster that cannot be read at all.
type Broken struct{ Err *group.ClusterError }

// Snapshot returns the error.
func (b Broken) Snapshot(group.Key, []ledger.Member) (*group.Snapshot, *group.ClusterError) {
	return nil, b.Err
}

// Live returns the error.
func (b Broken) Live(context.Context, group.Key, []ledger.Member) (*group.Snapshot, *group.ClusterError) {
	return nil, b.Err
}

// Mirroring returns nothing.
func (Broken) Mirroring(settings.Ref) []*workload.Workload { return nil }
