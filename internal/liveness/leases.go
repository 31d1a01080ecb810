package liveness

import (
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
)

// SilentAfter is twice the time between a kubelet's renewals.
const SilentAfter = 20 * time.Second

// kubeletStart is how long a kubelet that is back may renew its Lease before it reports that its pods have stopped.
const kubeletStart = 5 * time.Second

// LeasePermission is the permission that is needed to read the nodes' Leases.
var LeasePermission = kube.Permission{
	Verbs:     "get list watch",
	Group:     coordinationv1.GroupName,
	Resource:  "leases",
	Namespace: corev1.NamespaceNodeLease,
}

// Lease is a node's Lease.
type Lease struct {
	Node string
	// Renewed is the time of the last renewal, by the node's own clock.
	Renewed time.Time
}

// LeaseOf reduces a Kubernetes Lease to the fields that are needed here.
func LeaseOf(lease *coordinationv1.Lease) Lease {
	return Lease{lease.Name, ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime(lease.CreationTimestamp)).Time}
}

// Leases knows when each node was last heard from. It is safe for concurrent use.
type Leases struct {
	// changed is called with the nodes that have turned silent or have come back.
	changed func(nodes []string)

	mu    sync.Mutex
	nodes map[string]heartbeat
	swept time.Time
	// updated is when the last event or list came.
	updated time.Time
}

type heartbeat struct {
	renewed time.Time
	// heard is when this process saw the last renewal, so that a node with a wrong clock is judged correctly.
	heard time.Time
	// returned is when the node's last silence ended.
	returned time.Time
	// notified means that changed has been called for this silence.
	notified bool
}

func (h heartbeat) silent(now time.Time) bool { return now.Sub(h.heard) >= SilentAfter }

// NewLeases returns a Leases that knows of no node yet.
func NewLeases(changed func(nodes []string)) *Leases {
	return &Leases{changed: changed, nodes: map[string]heartbeat{}}
}

// Put handles the watch event for a Lease that was added or updated.
func (l *Leases) Put(lease Lease) {
	l.update(func(now time.Time) (changed []string) {
		if l.record(lease, now, now) {
			changed = append(changed, lease.Node)
		}
		return append(changed, l.sweep(now)...)
	})
}

// Remove handles the watch event for a Lease that was deleted.
func (l *Leases) Remove(lease Lease) {
	l.update(func(time.Time) []string {
		delete(l.nodes, lease.Node)
		return []string{lease.Node}
	})
}

// Replace handles a complete list of the Leases.
func (l *Leases) Replace(all []Lease) {
	l.update(func(now time.Time) (changed []string) {
		listed := map[string]bool{}
		for _, lease := range all {
			listed[lease.Node] = true
			// A renewal that is first seen in a list may have happened at any time since the last event or list.
			if l.record(lease, timing.Latest(l.updated, timing.Earliest(lease.Renewed, now)), now) {
				changed = append(changed, lease.Node)
			}
		}
		for node := range l.nodes {
			if !listed[node] {
				delete(l.nodes, node)
				changed = append(changed, node)
			}
		}
		return changed
	})
}

func (l *Leases) update(edit func(now time.Time) (changed []string)) {
	l.mu.Lock()
	now := time.Now()
	changed := edit(now)
	l.updated = now
	l.mu.Unlock()
	if len(changed) > 0 {
		l.changed(changed)
	}
}

// record stores a Lease. It reports whether the node is new, or was silent until now.
func (l *Leases) record(lease Lease, heard, now time.Time) bool {
	last, known := l.nodes[lease.Node]
	switch {
	case !known:
		l.nodes[lease.Node] = heartbeat{renewed: lease.Renewed, heard: timing.Earliest(lease.Renewed, now)}
		return true
	case last.renewed.Equal(lease.Renewed):
		return false
	}
	next := heartbeat{renewed: lease.Renewed, heard: heard, returned: last.returned}
	if last.silent(now) {
		next.returned = now
	}
	l.nodes[lease.Node] = next
	return last.silent(now)
}

// sweep returns the nodes that have turned silent. It runs only when another node renews its Lease, so a watch that
// is cut off does not queue the group of every node. Observe still counts those nodes as silent.
func (l *Leases) sweep(now time.Time) (silent []string) {
	if now.Sub(l.swept) < time.Second {
		return nil
	}
	l.swept = now
	for node, h := range l.nodes {
		if h.silent(now) && !h.notified {
			h.notified = true
			l.nodes[node] = h
			silent = append(silent, node)
		}
	}
	return silent
}

// Silent reports whether a node's Lease is known, and is no longer being renewed.
func (l *Leases) Silent(node string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	h, leased := l.nodes[node]
	return leased && h.silent(time.Now())
}

// Observe adds the silent nodes to a snapshot.
func (l *Leases) Observe(snap *group.Snapshot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	snap.Liveness = group.Liveness{}
	if len(l.nodes) == 0 {
		return
	}
	now, dead, anyLease := time.Now(), map[string]group.DeadNode{}, false
	for _, pod := range snap.EachPod {
		h, leased := l.nodes[pod.Node]
		anyLease = anyLease || leased
		switch {
		case pod.Node == "":
		case !leased:
			dead[pod.Node] = group.DeadNode{Code: reason.NodeSilent, Evidence: "has no Lease"}
		case h.silent(now):
			since := h.renewed.UTC().Truncate(time.Second)
			dead[pod.Node] = group.DeadNode{
				Code:     reason.NodeSilent,
				Evidence: "has not renewed its Lease since " + display.Time(since),
				Since:    since,
			}
		case now.Before(h.returned.Add(kubeletStart)):
			dead[pod.Node] = group.DeadNode{
				Code:     reason.NodeSilent,
				Evidence: "has only just renewed its Lease again",
				Until:    h.returned.Add(kubeletStart),
			}
		}
	}
	if anyLease {
		snap.Liveness.Leased, snap.Liveness.Dead = true, dead
	}
}

// Watch follows the Leases until the context ends. It calls synced once it has them, or has failed to get them.
func (l *Leases) Watch(
	ctx context.Context, api coordinationclient.LeasesGetter, permissions *kube.Permissions, synced func(),
) {
	kube.Watch[*coordinationv1.Lease, Lease]{
		Source:      kube.From(api.Leases(LeasePermission.Namespace), ""),
		Permission:  LeasePermission,
		Consequence: "only the pods' readiness probes show a dead node before Kubernetes does",
		Trim:        LeaseOf,
		Put:         l.Put,
		Remove:      l.Remove,
		Replace: func(all []Lease) {
			l.Replace(all)
			synced()
		},
		Broken: func(err error) {
			if apierrors.IsForbidden(err) {
				l.Replace(nil)
			}
			synced()
		},
	}.Run(ctx, permissions)
}

// Renewals returns the function with which a Monitor reads a node's Lease from the API server.
func Renewals(
	api coordinationclient.LeasesGetter, permissions *kube.Permissions,
) func(context.Context, string) (time.Time, error) {
	return func(ctx context.Context, node string) (time.Time, error) {
		if node == "" || permissions.Missing(ctx, LeasePermission) {
			return time.Time{}, nil
		}
		lease, err := api.Leases(LeasePermission.Namespace).Get(ctx, node, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
			return time.Time{}, nil
		case err != nil:
			return time.Time{}, err
		}
		return LeaseOf(lease).Renewed, nil
	}
}
