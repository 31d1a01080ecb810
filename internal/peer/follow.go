package peer

import (
	"cmp"
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledgerstore"
)

// LedgerWatches watches the ledgers that clusters share, since other operators put questions and claims in them.
type LedgerWatches struct {
	Peers *Peers
	// Self is this cluster's name, and Local has its clients.
	Self  string
	Local *cluster.Cluster
	// Refresh brings this process's copy of a group's ledger up to date, given the resourceVersion that it is known to
	// have reached. That is "" if the ledger is gone or its watch has broken.
	Refresh func(ctx context.Context, key group.Key, version string) error

	mu      sync.Mutex
	watches map[group.Key]ledgerWatch
}

type ledgerWatch struct {
	ledgerstore.ID
	stop context.CancelFunc
}

// Follow watches a group's ledger in place of any that it had before. An ID without a cluster ends that.
func (w *LedgerWatches) Follow(key group.Key, id ledgerstore.ID) {
	found := id.Cluster != ""
	if found && id.Cluster != w.Self {
		id.Namespace, found = w.Peers.namespaceIn(id.Cluster, id.Namespace)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if last, watching := w.watches[key]; watching && found && last.ID == id {
		return
	} else if watching {
		last.stop()
		delete(w.watches, key)
	}
	if !found {
		return
	}
	if w.watches == nil {
		w.watches = map[group.Key]ledgerWatch{}
	}
	ctx, stop := context.WithCancel(w.Peers.ctx)
	w.watches[key] = ledgerWatch{id, stop}
	go w.watch(ctx, key, id)
}

var configMapResource = corev1.SchemeGroupVersion.WithResource("configmaps")

func (w *LedgerWatches) watch(ctx context.Context, key group.Key, id ledgerstore.ID) {
	clients := w.Local
	if id.Cluster != w.Self {
		clients = &w.Peers.connection(id.Cluster).clients
	}
	refresh := func(version string) {
		for w.Refresh(ctx, key, version) != nil && ctx.Err() == nil {
			kube.Sleep(ctx, retryEvery, nil)
		}
	}
	kube.Watch[*metav1.PartialObjectMetadata, string]{
		Source: kube.From(clients.Metadata.Resource(configMapResource).Namespace(id.Namespace), "").Named(id.Name),
		Permission: kube.Permission{
			Verbs: "list watch", Resource: configMapResource.Resource, Namespace: id.Namespace, Name: id.Name,
		},
		Consequence: "the questions of other clusters are not answered in time, so this cluster counts as down there",
		Trim:        (*metav1.PartialObjectMetadata).GetResourceVersion,
		Put:         refresh,
		Remove:      func(string) { refresh("") },
		Replace:     func(versions []string) { refresh(cmp.Or(versions...)) },
		Broken:      func(error) { refresh("") },
	}.Run(ctx, clients.Permissions)
}
