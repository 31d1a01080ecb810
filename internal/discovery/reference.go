package discovery

import (
	"context"
	"errors"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
)

// reference is one followed object.
type reference struct {
	namespace string
	ref       settings.Ref
	stop      context.CancelFunc
	lane      *lane
	worker    *worker

	// Guarded by the Layer's mutex.
	busy          bool // its worker's turn is queued or under way
	again         bool // it was woken since that turn began
	writeQueued   bool // a turn to write its status is waiting
	groups        []group.Key
	reading       group.Reading
	desired       desiredStatus
	clusterScoped bool
	stale         bool   // it has to be read again
	crdChanged    bool   // its kind has to be resolved again
	eventVersion  string // the resourceVersion of the last watch event
	listedVersion string // its resourceVersion in a new list
}

// desiredStatus is the status that a reference should show.
type desiredStatus struct {
	replicas int
	wanted   bool
}

// lane runs the work on the references of one kind, so that an API group that hangs holds up nothing else.
type lane struct {
	// reads and writes are apart, so that a changed count does not wait for the status of other references.
	reads, writes *kube.Pool
	references    int
}

const requestsAtOnce = 32

func laneOf(ref settings.Ref) settings.Ref {
	ref = ref.Canonical()
	ref.Name = ""
	return ref
}

// wake has the reference's worker take a turn soon. The caller must hold the Layer's mutex.
func (r *reference) wake() {
	if r.beginTurn() {
		r.lane.reads.Go(r.worker.refresh)
	}
}

// beginTurn reports whether the caller has got a turn, which it then has to end. If a turn is under way, it has
// another one follow. The caller must hold the Layer's mutex.
func (r *reference) beginTurn() bool {
	if r.busy || r.worker.closed {
		r.again = true
		return false
	}
	r.busy = true
	r.worker.running.Add(1)
	return true
}

func (r *reference) invalidate() {
	r.stale = true
	r.wake()
}

// follow starts to follow a reference. The caller must hold the Layer's mutex, as for unfollow.
func (l *Layer) follow(namespace string, ref settings.Ref) *reference {
	shared := l.lanes[laneOf(ref)]
	if shared == nil {
		shared = &lane{reads: kube.NewPool(requestsAtOnce), writes: kube.NewPool(requestsAtOnce)}
		l.lanes[laneOf(ref)] = shared
	}
	shared.references++
	ctx, stop := context.WithCancel(l.ctx)
	r := &reference{namespace: namespace, ref: ref, stop: stop, lane: shared}
	r.worker = &worker{Layer: l, r: r, ctx: ctx}
	r.wake()
	return r
}

func (l *Layer) unfollow(r *reference) {
	r.stop()
	r.wake() // The worker has to leave its watch.
	r.lane.references--
	if r.lane.references == 0 {
		delete(l.lanes, laneOf(r.ref))
	}
}

// worker makes the requests for one reference. It takes one turn at a time, and has no goroutine between its turns.
type worker struct {
	*Layer
	r     *reference
	ctx   context.Context //nolint:containedctx // ends when the reference is no longer followed
	timer *time.Timer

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

// refresh is a turn that reads the reference if that is due, and queues a write of its status if that is.
func (wk *worker) refresh() {
	wk.mu.Lock()
	r := wk.r
	options, due := wk.nextRead()
	crdChanged, desired := r.crdChanged, r.desired
	r.stale, r.crdChanged, r.eventVersion, r.listedVersion, r.again = false, false, "", "", false
	wk.mu.Unlock()

	if crdChanged {
		wk.status = statusWriter{}
	}
	if due && wk.ctx.Err() == nil {
		wk.read(wk.ctx, crdChanged, options)
	}
	if wk.ctx.Err() != nil {
		wk.unwatch()
		wk.endTurn(never)
		return
	}
	wk.publishReading()
	if wait := wk.untilWriteBack(desired); wait > 0 {
		wk.endTurn(wait)
	} else if wk.deferStatusWrite() {
		wk.endTurn(debounce)
	} else {
		wk.endTurn(never)
		wk.queueWrite()
	}
}

// nextRead reports whether the reference has to be read now, and how. The caller must hold the Layer's mutex.
func (wk *worker) nextRead() (options metav1.GetOptions, due bool) {
	switch r := wk.r; {
	case r.stale || r.crdChanged || time.Since(wk.readAt) >= wk.pollInterval():
		return newest, true
	case wk.scale == nil:
		return newest, r.eventVersion != "" || r.listedVersion != ""
	case r.listedVersion != "" && r.listedVersion != wk.scale.ResourceVersion:
		return newest, true
	case kube.Later(r.eventVersion, wk.scale.ResourceVersion):
		// The API server answers from its cache, with that version or a later one, and so spares etcd the request.
		return metav1.GetOptions{ResourceVersion: r.eventVersion}, true
	default:
		return newest, r.eventVersion != "" && kube.Newer(r.eventVersion, wk.scale.ResourceVersion)
	}
}

// queueWrite asks for a turn to write the status. The reference can still be read while that waits.
func (wk *worker) queueWrite() {
	wk.mu.Lock()
	defer wk.mu.Unlock()
	if !wk.r.writeQueued {
		wk.r.writeQueued = true
		wk.r.lane.writes.Go(wk.write)
	}
}

func (wk *worker) write() {
	wk.mu.Lock()
	wk.r.writeQueued = false
	desired, began := wk.r.desired, wk.r.beginTurn()
	wk.mu.Unlock()
	if !began {
		return // The turn that follows queues the write again.
	}
	retry := wk.untilWriteBack(desired)
	if retry <= 0 {
		retry = wk.writeBack(wk.ctx, desired.replicas)
	}
	wk.endTurn(retry)
}

// endTurn arranges the next turn, which comes after retry at the latest.
func (wk *worker) endTurn(retry time.Duration) {
	defer wk.running.Done()
	if wk.ctx.Err() == nil {
		wk.publishReading()
	}
	wk.mu.Lock()
	defer wk.mu.Unlock()
	if wk.timer != nil {
		wk.timer.Stop()
	}
	wk.r.busy = false
	if wk.r.again {
		wk.r.wake()
	} else if wk.ctx.Err() == nil {
		wk.timer = time.AfterFunc(min(retry, wk.pollInterval()-time.Since(wk.readAt)), func() {
			wk.mu.Lock()
			defer wk.mu.Unlock()
			wk.r.wake()
		})
	}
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

func (wk *worker) read(ctx context.Context, crdChanged bool, options metav1.GetOptions) {
	defer func() { wk.readAt = time.Now() }()
	if wk.watch == nil || crdChanged || errors.Is(wk.err, errAbsent) {
		wk.resolve(ctx)
		if wk.watch == nil {
			return
		}
	}
	found := wk.err == nil
	wk.scale, wk.err = wk.readScale(ctx, wk.kind, wk.r.namespace, wk.r.ref.Name, options)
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
