package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"echelon.dev/echelon/internal/budget"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/status"
)

// pass is one look at a group.
type pass struct {
	*Controller
	m    *memory
	view *budget.View
	// readings holds each mirroring zone's reference, by the zone's name.
	readings map[string]group.Reading

	reasons []*group.Reason
	wake    time.Time
	// err makes the pass be repeated after a pause. Faulty only counts it as failed.
	err    error
	faulty bool
}

func (c *Controller) reconcile(key group.Key, m *memory) {
	began := time.Now()
	p := &pass{Controller: c, m: m, view: c.Guard.Peek(key)}
	if len(p.view.Zones) == 0 {
		c.forget(key)
		c.Guard.Forget(key)
		c.mu.Lock()
		delete(c.groups, key)
		c.mu.Unlock()
		return
	}
	ctx, cancel := context.WithTimeout(m.term.expired, passTimeout)
	defer cancel()
	if m.term.leading {
		ctx, span := otel.Tracer("echelon").Start(ctx, "reconcile", trace.WithAttributes(
			attribute.String("k8s.namespace.name", key.Namespace), attribute.String("rollout_group", key.Name)))
		p.lead(ctx)
		span.End()
		c.Metrics.observe(key, time.Since(began), p.err != nil || p.faulty)
	} else {
		p.standBy(ctx)
	}

	if m.failures++; p.err == nil {
		m.failures = 0
	} else {
		c.Log.Debug("a pass failed and will be repeated", "namespace", key.Namespace, "group", key.Name, "err", p.err)
		p.wakeAt(time.Now().Add(group.Backoff(m.failures, maxBackoff)))
	}
	// From the start of the pass, so that a time that came during it is not missed.
	if p.wakeAt(p.view.NextLapse(began)); !p.wake.IsZero() {
		c.Queue.AddAfter(key, time.Until(p.wake))
	}
}

func (p *pass) lead(ctx context.Context) {
	if p.Shadow {
		p.shadow(ctx)
		return
	}
	p.resync()
	p.load(ctx)
	p.keepBooks(ctx)
	p.follow()
	p.explain(status.Mistakes(p.view)...)
	p.undo()
	p.scale(ctx)
	p.publish(ctx)
	p.roll(ctx)
	p.markReady(ctx)
	p.report(ctx)
}

func (p *pass) standBy(ctx context.Context) {
	p.forget(p.view.Key)
	for _, record := range p.view.Ledger.Zones {
		if len(record.Intents) > 0 || !record.Shutdown.IsZero() || record.Unpublished {
			p.keepBooks(ctx)
			p.undo()
			p.publish(ctx)
			return
		}
	}
}

func (p *pass) resync() {
	m := p.m
	if time.Since(m.resynced) >= resyncInterval {
		m.resynced = time.Now()
		admits := len(p.view.Budgets) > 0 || slices.ContainsFunc(p.view.Zones, func(z *group.Zone) bool { return z.Prepare })
		if p.Replicated && admits {
			m.reread = time.Time{}
		}
	}
	p.wakeAt(m.resynced.Add(resyncInterval))
}

// load reads the ledgers at first, and again while they cannot be used, since they cannot be watched.
func (p *pass) load(ctx context.Context) {
	m := p.m
	if m.reread.IsZero() || (p.view.LedgerErr != nil && time.Since(m.reread) >= kube.RecheckInterval) {
		ctx, cancel := context.WithTimeout(ctx, passTimeout/3)
		defer cancel()
		if err := p.Guard.Reread(ctx, p.view.Key); err != nil {
			p.lackLedger(err)
			return
		}
		if v := p.Guard.Peek(p.view.Key); len(v.Zones) > 0 {
			m.reread, p.view = time.Now(), v
		}
	}
	if p.view.LedgerErr != nil {
		p.wakeAt(m.reread.Add(kube.RecheckInterval))
	}
}

// lackLedger lets the pass go on with what takes no pod down.
func (p *pass) lackLedger(err error) {
	p.view.LedgerErr, p.err = err, errors.Join(p.err, err)
}

func (p *pass) explain(reasons ...*group.Reason) {
	for _, reason := range reasons {
		if reason != nil {
			p.reasons = append(p.reasons, reason)
		}
	}
}

// pending reports a job that failed, and wakes the group for its next try.
func (p *pass) pending(j *job) {
	p.explain(j.reason)
	if !j.running {
		p.wakeAt(j.retryAt)
	}
}

func (p *pass) fail(zone, action string, err error) {
	var failed job
	failed.end(err, zone, action, maxBackoff)
	p.explain(failed.reason)
	p.err = errors.Join(p.err, err)
}

func (p *pass) wakeAt(t time.Time) { p.wake = group.Earliest(p.wake, t) }

// background runs work beside the passes, and wakes the group afterwards.
func (p *pass) background(work func()) {
	queue, key := p.Queue, p.view.Key
	p.m.term.work.Go(func() {
		work()
		queue.Add(key)
	})
}
