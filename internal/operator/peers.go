package operator

import (
	"context"
	"net/http"
	"time"

	"echelon.dev/echelon/internal/certs"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/peer"
)

// peers returns the way to the other clusters. Without -cluster.peers, it knows of none.
func (o *operator) peers(ctx context.Context, changed func(group.Key)) (*peer.Peers, error) {
	none := &peer.Kubeconfig{}
	kubeconfig := func() *peer.Kubeconfig { return none }
	if o.Cluster.Peers != "" {
		reader := &peer.KubeconfigReader{
			Path: o.Cluster.Peers, SeveralNamespaces: o.Kubernetes.MultiNamespace(), Configure: closeSilentConnections,
		}
		var err error
		if kubeconfig, err = certs.Reload(ctx, o.log, reader.Read); err != nil {
			return nil, err
		}
		go o.followKubeconfig(ctx, kubeconfig, changed)
	}
	wrap := func(transport http.RoundTripper) http.RoundTripper {
		transport = withHeaderAndTimeout(o.tracing.Transport(transport), o.Kubernetes)
		if o.DryRun {
			return readOnly(transport)
		}
		return transport
	}
	return peer.NewPeers(ctx, peer.Options{
		Kubeconfig: kubeconfig, Wrap: wrap, Workloads: o.Workloads, PollInterval: o.PollInterval, Log: o.log,
		Changed: changed,
	}), nil
}

// followKubeconfig queues every group when the file changes, since it may have gained a context that one waits for.
func (o *operator) followKubeconfig(ctx context.Context, kubeconfig func() *peer.Kubeconfig, changed func(group.Key)) {
	for last := kubeconfig(); ctx.Err() == nil; kube.Sleep(ctx, time.Second, nil) {
		if next := kubeconfig(); next != last {
			last = next
			o.log.Info("the file of -cluster.peers has changed, and is in use")
			for _, key := range o.cluster.Keys() {
				changed(key)
			}
		}
	}
}
