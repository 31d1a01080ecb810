package controller

import (
	"context"
	"errors"
	"time"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
)

// markReady keeps the ready-time annotation on the pods under a budget, which rollout-operator needs after a switch back.
func (p *pass) markReady(ctx context.Context) {
	var pods []*group.Pod
	for _, z := range p.view.Zones {
		for _, pod := range z.Pods {
			if pod.Marked != pod.Ready && !pod.Terminating && len(p.view.Covering(pod)) == 1 {
				pods = append(pods, pod)
			}
		}
	}
	if len(pods) == 0 {
		return
	}
	if !p.Cluster.MayMark(ctx, p.view.Namespace) {
		p.wakeAt(time.Now().Add(kube.RecheckInterval))
		return
	}
	m, zone := p.m, p.view.Zones[0].Name
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.marking.due(time.Now()) {
		p.pending(&m.marking)
		return
	}
	m.marking.running = true
	p.background(func() {
		var failed error
		for _, pod := range pods {
			if !p.Cluster.MayMark(m.term.over, pod.Namespace) || (failed != nil && !errors.Is(failed, cluster.ErrChanged)) {
				break
			}
			if err := p.mark(m.term.over, pod); err != nil {
				failed = err
			}
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.marking.end(failed, zone, "writing the annotation "+group.KeyReadyTime, maxBackoff)
	})
}

func (c *Controller) mark(ctx context.Context, pod *group.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, c.MarkTimeout)
	defer cancel()
	var at time.Time
	if pod.Ready {
		at = time.Now()
	}
	return c.Cluster.MarkReady(ctx, pod, at)
}
