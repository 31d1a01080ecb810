package peer

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/reason"
)

// Ledgers implements ledgerstore.Stores.Open.
func (p *Peers) Ledgers(cluster string) (func(namespace string) ledgerstore.ConfigMaps, ledgerstore.Permissions) {
	api := func(namespace string) ledgerstore.ConfigMaps {
		return configMaps{cluster, p.link(cluster, namespace)}
	}
	return api, permissions{p, cluster}
}

// configMaps reaches the ledgers in another cluster. The link is nil if there is no context for that.
type configMaps struct {
	cluster string
	link    *link
}

func (c configMaps) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.ConfigMap, error) {
	if c.link == nil {
		return nil, noContext(c.cluster)
	}
	if failure := c.link.failure(&c.link.requestFailure); failure != nil && failure.Code == reason.ClusterUnreachable {
		return nil, failure
	}
	limited, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	object, err := c.link.api.Core.ConfigMaps(c.link.theirs).Get(limited, name, options)
	if err == nil || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || ctx.Err() != nil {
		return object, err
	}
	return nil, c.link.noteFailure(ctx, err)
}

func (c configMaps) Create(
	ctx context.Context, object *corev1.ConfigMap, options metav1.CreateOptions,
) (*corev1.ConfigMap, error) {
	if c.link == nil {
		return nil, noContext(c.cluster)
	}
	return c.link.api.Core.ConfigMaps(c.link.theirs).Create(ctx, object, options)
}

func (c configMaps) Update(
	ctx context.Context, object *corev1.ConfigMap, options metav1.UpdateOptions,
) (*corev1.ConfigMap, error) {
	if c.link == nil {
		return nil, noContext(c.cluster)
	}
	return c.link.api.Core.ConfigMaps(c.link.theirs).Update(ctx, object, options)
}

// permissions tracks what another cluster forbids, in the namespace that stands for this cluster's.
type permissions struct {
	peers   *Peers
	cluster string
}

func (p permissions) there(permission kube.Permission) (*kube.Permissions, kube.Permission) {
	permission.Namespace, _ = p.peers.namespaceIn(p.cluster, permission.Namespace)
	return p.peers.connection(p.cluster).clients.Permissions, permission
}

func (p permissions) RecordDenied(permission kube.Permission, consequence string) {
	theirs, permission := p.there(permission)
	theirs.RecordDenied(permission, consequence)
}

func (p permissions) Missing(ctx context.Context, permission kube.Permission) bool {
	if _, found := p.peers.namespaceIn(p.cluster, ""); !found {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	theirs, permission := p.there(permission)
	return theirs.Missing(ctx, permission)
}

func (p permissions) Review(ctx context.Context, permission kube.Permission) (bool, error) {
	theirs, permission := p.there(permission)
	return theirs.Review(ctx, permission)
}
