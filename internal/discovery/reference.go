package discovery

import (
	"context"
	"errors"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
)

// reference is one followed object. Its own goroutine makes its requests, so
// an API group that hangs holds up nothing else.
type reference struct {
	namespace string
	ref       group.Ref
	stop      context.CancelFunc
	signal    chan struct{}

	// Guarded by the Layer's mutex.
	groups        map[group.Key]bool
	reading       group.Reading
	wish          wish
	clusterScoped bool
	stale         bool   // it has to be read again
	redefined     bool   // its kind has to be resolved again
	announced     string // the resourceVersion of the last watch event
}

// wish is the status that a reference should show.
type wish struct {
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

func (l *Layer) follow(namespace string, ref group.Ref) *reference {
	ctx, stop := context.WithCancel(l.ctx)
	r := &reference{namespace: namespace, ref: ref, stop: stop, signal: make(chan struct{}, 1), groups: map[group.Key]bool{}}
	if ctx.Err() == nil {
		l.running.Go(func() { (&follower{Layer: l, r: r}).run(ctx) })
	}
	return r
}

// follower is the state of a reference's goroutine.
type follower struct {
	*Layer
	r *reference

	kind   kind
	watch  *kindWatch
	scale  *autoscalingv1.Scale // nil while it cannot be read
	err    error
	misses int // lookups of the kind that failed in a row
	readAt time.Time
	status statusWriter
	// waiting is since when the status has given way.
	waiting time.Time
}

const never = 24 * time.Hour

func (f *follower) run(ctx context.Context) {
	defer f.unwatch()
	for {
		f.mu.Lock()
		r := f.r
		due := r.stale || r.redefined || time.Since(f.readAt) >= f.pollInterval() ||
			(r.announced != "" && (f.scale == nil || kube.Newer(r.announced, f.scale.ResourceVersion)))
		redefined, wish := r.redefined, r.wish
		r.stale, r.redefined, r.announced = false, false, ""
		f.mu.Unlock()

		if redefined {
			f.status = statusWriter{}
		}
		if due {
			f.read(ctx, redefined)
		}
		if ctx.Err() != nil {
			return
		}
		f.announce()
		retry := lull
		if !f.givesWay() {
			retry = f.writeBack(ctx, wish)
		}
		f.announce()

		f.mu.Lock()
		sleep := min(retry, f.pollInterval()-time.Since(f.readAt))
		f.mu.Unlock()
		kube.Sleep(ctx, sleep, r.signal)
		if ctx.Err() != nil {
			return
		}
	}
}

// When many references move at once, their zones' writes go first. An HPA looks at the status only every 15 s.
const (
	lull       = 250 * time.Millisecond
	maxWaiting = 3 * time.Second
)

func (f *follower) givesWay() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.waiting.IsZero() {
		f.waiting = time.Now()
	}
	if f.mover != f.r && time.Since(f.moved) < lull && time.Since(f.waiting) < maxWaiting {
		return true
	}
	f.waiting = time.Time{}
	return false
}

func (f *follower) announce() {
	reading := readingOf(f.scale, f.err)
	reading.WriteBackErr = f.status.err
	f.publish(f.r, reading)
}

// pollInterval needs the Layer's mutex.
func (f *follower) pollInterval() time.Duration {
	switch {
	case f.misses > 0:
		return group.Backoff(f.misses, max(f.Interval, kube.RecheckInterval))
	case errors.Is(f.err, group.ErrForbidden):
		return time.Second // costs no request until the right is due to be reviewed
	case f.watch != nil && f.watch.healthy && (f.err == nil || errors.Is(f.err, errAbsent)):
		return never
	}
	return f.Interval
}

func (f *follower) read(ctx context.Context, redefined bool) {
	defer func() { f.readAt = time.Now() }()
	if f.watch == nil || redefined || errors.Is(f.err, errAbsent) {
		if f.resolve(ctx); f.watch == nil {
			return
		}
	}
	found := f.err == nil
	f.scale, f.err = f.readScale(ctx, f.kind, f.r.namespace, f.r.ref.Name)
	if errors.Is(f.err, errAbsent) {
		// A kind that was removed, or moved to another version, answers like an absent object.
		if found {
			f.catalog.expire(time.Now().Add(-minAge))
			f.mu.Lock()
			f.r.invalidate()
			f.mu.Unlock()
		} else {
			f.catalog.expire(time.Now().Add(-kube.RecheckInterval))
		}
	}
}

func (f *follower) resolve(ctx context.Context) {
	k, err := f.catalog.resolve(ctx, f.r.ref)
	if err != nil {
		f.unwatch()
		f.scale, f.err, f.misses = nil, err, f.misses+1
		return
	}
	if f.misses = 0; f.watch == nil || k != f.kind {
		f.unwatch()
		f.kind, f.status = k, statusWriter{}
		f.watch = f.join(k, f.r)
	}
}

func (f *follower) unwatch() {
	if f.watch != nil {
		f.leave(f.watch, f.r)
		f.watch = nil
	}
}
