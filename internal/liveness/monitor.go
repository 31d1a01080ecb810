// Package liveness finds out whether pods that are marked Ready are really running. After a node dies, its pods
// stay Ready for about 50 s. The node's Lease and the pods' own readiness probes show the failure sooner.
package liveness

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/panics"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/workload"
)

const (
	// AnswerLifetime is how long an answer to a probe stays valid.
	AnswerLifetime = time.Second
	// MaxProbeTime caps a probe's own timeout, so that a webhook answers in time and a claim stays fresh.
	MaxProbeTime = 2 * time.Second
	probesAtOnce = 256
)

// Monitor holds what this process has found out about each group's nodes. It is safe for concurrent use.
type Monitor struct {
	Leases *Leases
	// Probe repeats a pod's readiness probe. Without it no pod is probed.
	Probe func(context.Context, *workload.Pod) error
	// Renewal reads when a node's Lease was renewed. It returns zero if the node has no Lease, or if reading it is
	// forbidden.
	Renewal func(ctx context.Context, node string) (time.Time, error)
	// Changed is called for a group whose verdicts have changed. It must not block.
	Changed func(group.Key)
	// Announce reports that a zone's probes are blocked.
	Announce func(*workload.Workload, *reason.Reason)
	// Go runs work in the background, with a context that ends with the process.
	Go func(work func(context.Context))

	mu     sync.Mutex
	groups map[group.Key]*findings
}

// findings holds what is known about one group.
type findings struct {
	// answered holds, by node, the time at which the last successful probe was sent.
	answered map[string]time.Time
	suspects map[string]*suspect // by node
	// blocked holds the zones whose probes are not waited for, by name.
	blocked map[string]*blockage
}

type blockage struct {
	reason *reason.Reason
	tried  time.Time
}

// peer is the pod that is probed on behalf of its node.
type peer struct {
	zone *group.Zone
	pod  *workload.Pod
}

// Observe adds to a snapshot what is known already. It makes no request.
func (m *Monitor) Observe(snap *group.Snapshot) {
	m.Leases.Observe(snap)
	m.mu.Lock()
	defer m.mu.Unlock()
	f := m.groups[snap.Key]
	if f == nil || !snap.Probes() {
		delete(m.groups, snap.Key)
		return
	}
	m.resolveSuspects(f, snap)
	for node, s := range f.suspects {
		addDeadNode(snap, node, group.DeadNode{
			Code:     reason.PodUnreachable,
			Evidence: "did not answer the readiness probe of pod " + s.pod.Name + " (" + s.failure + ")",
			Since:    s.since.UTC().Truncate(time.Second),
		})
	}
	for _, zone := range slices.Sorted(maps.Keys(f.blocked)) {
		snap.Liveness.Blocked = append(snap.Liveness.Blocked, f.blocked[zone].reason)
	}
}

// addDeadNode makes a node count as dead in a snapshot. A node that is dead already keeps its evidence.
func addDeadNode(snap *group.Snapshot, node string, dead group.DeadNode) {
	if snap.Liveness.Dead == nil {
		snap.Liveness.Dead = map[string]group.DeadNode{}
	}
	if _, known := snap.Liveness.Dead[node]; !known {
		snap.Liveness.Dead[node] = dead
	}
}

// Verify probes the pods that have to stay up for a decision to be safe, one on each node. It reports false if one
// of them did not answer. The decision then has to be made again.
func (m *Monitor) Verify(ctx context.Context, snap *group.Snapshot) (bool, error) {
	if m.Probe == nil || !snap.Probes() || !snap.NeedsVerifying() {
		return true, nil
	}
	began := time.Now()
	peers := m.peersToProbe(snap, began)
	failures := make([]error, len(peers))
	workqueue.ParallelizeUntil(ctx, probesAtOnce, len(peers), func(i int) { failures[i] = m.probe(ctx, peers[i].pod) })
	if err := ctx.Err(); err != nil {
		return false, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	f := m.findings(snap.Key)
	for i, target := range peers {
		if failures[i] == nil {
			f.answered[target.pod.Node] = began
		} else if f.suspects[target.pod.Node] == nil {
			m.addSuspect(snap.Key, f, target, failures[i])
		}
	}
	return errors.Join(failures...) == nil, nil
}

// peersToProbe picks the pods whose answer is needed. Zones whose probes are blocked are retried in the background.
func (m *Monitor) peersToProbe(snap *group.Snapshot, now time.Time) (peers []peer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f, skip := m.findings(snap.Key), sets.New(snap.TakingDown...)
	maps.DeleteFunc(f.answered, func(_ string, at time.Time) bool { return now.Sub(at) >= AnswerLifetime })
	covered := map[string]bool{}
	for z, pod := range snap.EachPod {
		_, dead := snap.Liveness.Dead[pod.Node]
		if _, probed := pod.Probe(); !probed || dead || skip.Has(pod) || !pod.Up() || !z.Wants(pod.Ordinal) {
			continue
		}
		if b := f.blocked[z.Name]; b != nil {
			m.retryBlocked(snap.Key, b, peer{z, pod}, now)
		} else if !covered[pod.Node] && f.answered[pod.Node].IsZero() {
			covered[pod.Node] = true
			peers = append(peers, peer{z, pod})
		}
	}
	return peers
}

// retryBlocked finds out whether a blocked zone answers again. The caller must hold the mutex.
func (m *Monitor) retryBlocked(key group.Key, b *blockage, target peer, now time.Time) {
	if now.Sub(b.tried) < AnswerLifetime {
		return
	}
	b.tried = now
	m.Go(func(ctx context.Context) {
		if m.probe(ctx, target.pod) != nil {
			return
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		if f := m.groups[key]; f != nil {
			delete(f.blocked, target.zone.Name)
			m.Changed(key)
		}
	})
}

func (m *Monitor) probe(ctx context.Context, pod *workload.Pod) error {
	probe, _ := pod.Probe()
	ctx, cancel := context.WithTimeout(ctx, min(probe.Timeout, MaxProbeTime))
	defer cancel()
	err := panics.Catch(func() error { return m.Probe(ctx, pod) })
	if err != nil && ctx.Err() != nil {
		return errors.New("timed out")
	}
	return err
}

// findings returns a group's findings, and creates them if needed. The caller must hold the mutex.
func (m *Monitor) findings(key group.Key) *findings {
	if m.groups == nil {
		m.groups = map[group.Key]*findings{}
	}
	if m.groups[key] == nil {
		m.groups[key] = &findings{
			answered: map[string]time.Time{},
			suspects: map[string]*suspect{},
			blocked:  map[string]*blockage{},
		}
	}
	return m.groups[key]
}

// Forget drops the findings of a group that no longer exists.
func (m *Monitor) Forget(key group.Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.groups, key)
}
