package simulation

import (
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"

	"echelon.dev/echelon/internal/controller"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/timing"
)

// queue behaves as client-go's rate-limiting work queue does, except that the scheduler says when a reconcile begins.
type queue struct {
	controller.Queue // nil: the controller calls only the methods below
	proc             *process
	ready            chan group.Key
	backoff          workqueue.TypedRateLimiter[group.Key]

	mu     sync.Mutex
	groups map[group.Key]*queued
}

type queued struct {
	dirty, running bool
	began          time.Time // the last reconcile
	viewFrom       time.Time // that reconcile has seen every change from before this
	wake           time.Time // the earliest AddAfter; later ones are dropped
}

func newQueue(proc *process) *queue {
	return &queue{proc: proc, ready: make(chan group.Key, 2*maxZones), groups: map[group.Key]*queued{},
		backoff: controller.NewBackoff()}
}

func (q *queue) edit(key group.Key, edit func(*queued)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.groups[key] == nil {
		q.groups[key] = &queued{}
	}
	edit(q.groups[key])
}

func (q *queue) Add(key group.Key) {
	q.edit(key, func(g *queued) {
		if !g.dirty && !g.running {
			q.offer(key)
		}
		g.dirty = true
	})
}

func (q *queue) Done(key group.Key) {
	q.edit(key, func(g *queued) {
		g.running = false
		if g.dirty {
			q.offer(key)
		}
	})
}

func (q *queue) offer(key group.Key) {
	w := q.proc.w
	w.post(message{q.proc, "pass", key.Name, func() { q.proc.after(q.proc.lag(), func() { q.begin(key) }) }})
}

func (q *queue) begin(key group.Key) {
	q.edit(key, func(g *queued) {
		g.dirty, g.running = false, true
		g.began, g.viewFrom = q.proc.w.now, q.proc.viewFrom()
	})
	q.ready <- key
}

func (q *queue) AddAfter(key group.Key, d time.Duration) {
	if d <= 0 {
		q.Add(key)
		return
	}
	w, at := q.proc.w, time.Now().Add(d)
	q.edit(key, func(g *queued) {
		if g.wake.IsZero() || at.Before(g.wake) {
			g.wake = at
			w.post(message{q.proc, "timer", key.Name, func() { q.proc.after(at.Sub(w.now), func() { q.ring(key, at) }) }})
		}
	})
}

func (q *queue) AddRateLimited(key group.Key) { q.AddAfter(key, q.backoff.When(key)) }

func (q *queue) Forget(key group.Key) { q.backoff.Forget(key) }

func (q *queue) ring(key group.Key, at time.Time) {
	var due bool
	q.edit(key, func(g *queued) {
		due = g.wake.Equal(at)
		if due {
			g.wake = time.Time{}
		}
	})
	if due {
		q.Add(key)
	}
}

func (q *queue) Get() (key group.Key, closed bool) {
	select {
	case key = <-q.ready:
		return key, false
	case <-q.proc.killed:
		return key, true
	}
}

// ShutDown has nothing to do, since a replica stops only by being killed.
func (*queue) ShutDown() {}

func (q *queue) state(key group.Key) (state queued) {
	q.edit(key, func(g *queued) { state = *g })
	return state
}

// longestRunning is when the oldest running reconcile began, among the groups that a zone has been in.
func (q *queue) longestRunning(z *zone) (began time.Time) {
	for _, label := range z.labelled {
		if state := q.state(group.Key{Namespace: namespace, Name: label}); state.running {
			began = timing.Earliest(began, state.began)
		}
	}
	return began
}

// oldestView is a time before which each of those reconciles has seen every change.
func (q *queue) oldestView(z *zone) (from time.Time) {
	for _, label := range z.labelled {
		if state := q.state(group.Key{Namespace: namespace, Name: label}); state.running {
			from = timing.Earliest(from, state.viewFrom)
		}
	}
	return from
}

// empty reports whether no reconcile is queued or running.
func (q *queue) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, g := range q.groups {
		if g.dirty || g.running {
			return false
		}
	}
	return true
}

// lag is how long a group waits for its reconcile. Changes that come meanwhile share that reconcile.
func (proc *process) lag() time.Duration {
	switch w := proc.w; {
	case w.promptReconciles:
		return w.moment()
	case proc.resign == nil:
		return w.spread(200*time.Millisecond, 10*time.Second)
	default:
		return w.spread(50*time.Millisecond, 2*time.Second)
	}
}
