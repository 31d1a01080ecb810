package discovery

import (
	"context"
	"errors"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
)

// reference is one followed object. Its own goroutine makes its requests, so
// an API group that hangs holds up nothing else.
type reference struct {
	namespace string
	ref       settings.Ref
	stop      context.CancelFunc
	signal    chan struct{}

	// Guarded by the Layer's mutex.
	groups        map[group.Key]bool
	reading       group.Reading
	desired       desiredStatus
	clusterScoped bool
	stale         bool   // it has to be read again
	crdChanged    bool   // its kind has to be resolved again
	eventVersion  string // the resourceVersion of the last watch event
}

// desiredStatus is the status that a reference should show.
type desiredStatus struct {
	replicas int
	wanted   bool
}

func (r *reference) wake() {
	select {
	case r.signal <- struct{}{}:
	default:
	}
}

func (r *reference) invalidate() {
	r.stale = true
	r.wake()
}

func (l *Layer) follow(namespace string, ref settings.Ref) *reference {
	ctx, stop := context.WithCancel(l.ctx)
	r := &reference{
		namespace: namespace, ref: ref, stop: stop, signal: make(chan struct{}, 1), groups: map[group.Key]bool{},
	}
	if ctx.Err() == nil {
		l.running.Go(func() { (&worker{Layer: l, r: r}).run(ctx) })
	}
	return r
}

// worker is the state of the goroutine that follows one reference.
type worker struct {
	*Layer
	r *reference

	kind   kind
	watch  *kindWatch
	scale  *autoscalingv1.Scale // nil while it cannot be read
	err    error
	misses int // consecutive failed lookups of the kind
	readAt time.Time
	status statusWriter
	// deferredSince is when the status write was first put off, or zero if it is not being put off.
	deferredSince time.Time
}

const never = 24 * time.Hour

func (wk *worker) run(ctx context.Context) {
	defer wk.unwatch()
	for ctx.Err() == nil {
		wk.mu.Lock()
		r := wk.r
		due := r.stale || r.crdChanged || time.Since(wk.readAt) >= wk.pollInterval() ||
			(r.eventVersion != "" && (wk.scale == nil || kube.Newer(r.eventVersion, wk.scale.ResourceVersion)))
		crdChanged, desired := r.crdChanged, r.desired
		r.stale, r.crdChanged, r.eventVersion = false, false, ""
		wk.mu.Unlock()

		if crdChanged {
			wk.status = statusWriter{}
		}
		if due {
			wk.read(ctx, crdChanged)
		}
		if ctx.Err() != nil {
			return
		}
		wk.publishReading()
		retry := debounce
		if !wk.deferStatusWrite() {
			retry = wk.writeBack(ctx, desired)
		}
		wk.publishReading()

		wk.mu.Lock()
		sleep := min(retry, wk.pollInterval()-time.Since(wk.readAt))
		wk.mu.Unlock()
		kube.Sleep(ctx, sleep, r.signal)
	}
}

// When many references change at once, the writes to their zones should go first. So a status write is put off until
// no other reference has changed for debounce, but for no longer than maxDeferral. That does no harm, since an HPA
// reads the status only every 15 s.
const (
	debounce    = 250 * time.Millisecond
	maxDeferral = 3 * time.Second
)

func (wk *worker) deferStatusWrite() bool {
	wk.mu.Lock()
	defer wk.mu.Unlock()
	if wk.deferredSince.IsZero() {
		wk.deferredSince = time.Now()
	}
	if wk.lastChanged != wk.r && time.Since(wk.lastChangedAt) < debounce && time.Since(wk.deferredSince) < maxDeferral {
		return true
	}
	wk.deferredSince = time.Time{}
	return false
}

func (wk *worker) publishReading() {
	reading := readingOf(wk.scale, wk.err)
	reading.WriteBackErr = wk.status.err
	wk.publish(wk.r, reading)
}

// pollInterval returns how long a reading stays fresh. The caller must hold the Layer's mutex.
func (wk *worker) pollInterval() time.Duration {
	switch {
	case wk.misses > 0:
		return timing.Backoff(wk.misses, max(wk.Interval, kube.RecheckInterval))
	case errors.Is(wk.err, reason.ErrForbidden):
		return time.Second // This costs no request until the permission is due to be checked again.
	case wk.watch != nil && wk.watch.healthy && (wk.err == nil || errors.Is(wk.err, errAbsent)):
		return never
	}
	return wk.Interval
}

func (wk *worker) read(ctx context.Context, crdChanged bool) {
	defer func() { wk.readAt = time.Now() }()
	if wk.watch == nil || crdChanged || errors.Is(wk.err, errAbsent) {
		wk.resolve(ctx)
		if wk.watch == nil {
			return
		}
	}
	found := wk.err == nil
	defer wk.watch.reads.Take(ctx)()
	wk.scale, wk.err = wk.readScale(ctx, wk.kind, wk.r.namespace, wk.r.ref.Name)
	if errors.Is(wk.err, errAbsent) {
		// A kind that was removed, or moved to another version, answers like an absent object.
		if found {
			wk.catalog.expire(time.Now().Add(-minCatalogAge))
			wk.mu.Lock()
			wk.r.invalidate()
			wk.mu.Unlock()
		} else {
			wk.catalog.expire(time.Now().Add(-kube.RecheckInterval))
		}
	}
}

func (wk *worker) resolve(ctx context.Context) {
	k, err := wk.catalog.resolve(ctx, wk.r.ref)
	if err != nil {
		wk.unwatch()
		wk.scale, wk.err = nil, err
		wk.misses++
		return
	}
	wk.misses = 0
	if wk.watch == nil || k != wk.kind {
		wk.unwatch()
		wk.kind, wk.status = k, statusWriter{}
		wk.watch = wk.join(k, wk.r)
	}
}

func (wk *worker) unwatch() {
	if wk.watch != nil {
		wk.leave(wk.watch, wk.kind, wk.r)
		wk.watch = nil
	}
}
