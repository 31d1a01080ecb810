package controller

import (
	"context"
	"errors"
	"time"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// annotateReadyTimes keeps the ready-time annotation up to date on the pods that a budget covers.
// rollout-operator needs it if the user switches back.
func (rec *reconciliation) annotateReadyTimes(ctx context.Context) {
	var pods []*workload.Pod
	for _, z := range rec.snap.Zones {
		for _, pod := range z.Pods {
			if pod.HasReadyTime != pod.Ready && !pod.Terminating && len(rec.snap.Covering(pod)) == 1 {
				pods = append(pods, pod)
			}
		}
	}
	if len(pods) == 0 {
		return
	}
	if !rec.Cluster.MayWriteReadyTime(ctx, rec.snap.Namespace) {
		rec.wakeAt(time.Now().Add(kube.RecheckInterval))
		return
	}
	mem, zone := rec.mem, rec.snap.Zones[0].Name
	mem.mu.Lock()
	defer mem.mu.Unlock()
	if !mem.readyTimeWrite.due(time.Now()) {
		rec.reportJob(&mem.readyTimeWrite)
		return
	}
	mem.readyTimeWrite.running = true
	rec.background(func() {
		var failed error
		for _, pod := range pods {
			if !rec.Cluster.MayWriteReadyTime(mem.term.stopping, pod.Namespace) ||
				(failed != nil && !errors.Is(failed, workload.ErrChanged)) {
				break
			}
			if cached := rec.Cluster.Pod(pod.Namespace, pod.Name); cached == nil || cached.Terminating ||
				kube.Newer(cached.ResourceVersion, pod.ResourceVersion) {
				continue // The write would only conflict. The next reconcile sees the pod as it is now.
			}
			if err := rec.annotateReadyTime(mem.term.stopping, pod); err != nil {
				failed = err
			}
		}
		mem.mu.Lock()
		defer mem.mu.Unlock()
		mem.readyTimeWrite.end(failed, zone, "writing the annotation "+settings.KeyReadyTime, maxBackoff)
	})
}

func (c *Controller) annotateReadyTime(ctx context.Context, pod *workload.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, c.ReadyTimePatchTimeout)
	defer cancel()
	var at time.Time
	if pod.Ready {
		at = time.Now()
	}
	return c.Cluster.WriteReadyTime(ctx, pod, at)
}
