package liveness

import (
	"context"
	"maps"
	"slices"
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/panics"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

const (
	// DownWithoutLeaseFor is how long a pod that does not answer counts as down if its node's Lease cannot be read.
	// By then Kubernetes has marked the pods of a dead node as not Ready.
	DownWithoutLeaseFor = 90 * time.Second
	recheckInterval     = 2 * time.Second
	leaseTimeout        = 5 * time.Second
)

// suspect is a node on which a pod did not answer. Either the node is dead, or something keeps Echelon from
// reaching the pod.
type suspect struct {
	peer
	since   time.Time
	failure string
	// alive means that the node has proved to be alive while the pod still did not answer.
	alive bool
}

// addSuspect records a failed probe, and investigates it in the background. The caller must hold the mutex.
func (m *Monitor) addSuspect(key group.Key, f *findings, target peer, failure error) {
	s := &suspect{peer: target, since: time.Now(), failure: display.Printable(failure.Error())}
	f.suspects[target.pod.Node] = s
	m.Changed(key)
	m.Go(func(ctx context.Context) {
		var alive bool
		_ = panics.Catch(func() error {
			alive = m.investigate(ctx, key, s)
			return nil
		})
		m.mu.Lock()
		defer m.mu.Unlock()
		s.alive = alive
		if !alive && f.suspects[target.pod.Node] == s {
			delete(f.suspects, target.pod.Node)
		}
		m.Changed(key)
	})
}

// investigate returns true when the node proves to be alive, and false when the pod answers or is no longer a
// suspect.
func (m *Monitor) investigate(ctx context.Context, key group.Key, s *suspect) (alive bool) {
	var last, aliveSince time.Time
	for ; ctx.Err() == nil && m.stillSuspect(key, s); kube.Sleep(ctx, recheckInterval, nil) {
		renewed, err := m.renewal(ctx, s.pod.Node)
		if m.probe(ctx, s.pod) == nil {
			return false
		}
		switch {
		case renewed.IsZero() && time.Since(s.since) >= DownWithoutLeaseFor:
			return true
		case err != nil:
			continue
		case !last.IsZero() && !renewed.IsZero() && !renewed.Equal(last):
			aliveSince = timing.Earliest(aliveSince, time.Now())
		}
		last = renewed
		// A node that has just come back is given time to report the state of its pods.
		if !aliveSince.IsZero() && time.Since(aliveSince) >= kubeletStart {
			return true
		}
	}
	return false
}

func (m *Monitor) renewal(ctx context.Context, node string) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	return m.Renewal(ctx, node)
}

func (m *Monitor) stillSuspect(key group.Key, s *suspect) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.groups[key] != nil && m.groups[key].suspects[s.pod.Node] == s
}

// resolveSuspects removes the suspects whose state the snapshot makes clear. The caller must hold the mutex.
func (m *Monitor) resolveSuspects(f *findings, snap *group.Snapshot) {
	if len(f.suspects)+len(f.blocked) == 0 {
		return
	}
	zones, pods := map[string]bool{}, map[string]*workload.Pod{}
	for z, pod := range snap.EachPod {
		zones[z.Name] = true
		pods[pod.Name] = pod
	}
	maps.DeleteFunc(f.blocked, func(zone string, _ *blockage) bool { return !zones[zone] })
	for _, node := range slices.Sorted(maps.Keys(f.suspects)) {
		s := f.suspects[node]
		pod := pods[s.pod.Name]
		switch {
		case pod != nil && kube.Newer(s.pod.ResourceVersion, pod.ResourceVersion):
			// The snapshot is older than the probe.
		case pod == nil || pod.UID != s.pod.UID || !pod.Up():
			delete(f.suspects, node)
		case s.alive:
			delete(f.suspects, node)
			m.block(f, s)
		}
	}
}

func (m *Monitor) block(f *findings, s *suspect) {
	zone := s.zone.Name
	if f.blocked[zone] != nil {
		return
	}
	why := reason.New(reason.ProbesBlocked, zone, workload.Object(zone),
		"pod %s stays Ready and does not answer its readiness probe when Echelon sends it (%s), "+
			"so a network policy or a service mesh is in the way; "+
			"Echelon waits for no probe in %s until one is answered", s.pod.Name, s.failure, zone)
	why.Advisory = true
	f.blocked[zone] = &blockage{reason: why}
	m.Announce(s.zone.Workload, why)
}
