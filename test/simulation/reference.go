package simulation

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"sync"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/peer"
	"echelon.dev/echelon/internal/settings"
)

var errUnreadable = errors.New("it does not exist")

// reference is the one object that zones mirror.
type reference struct {
	replicas   int
	unreadable bool
}

func (r reference) reading() group.Reading {
	if r.unreadable {
		return group.Reading{Err: errUnreadable}
	}
	return group.Reading{Known: true, Replicas: r.replicas}
}

func (w *world) setReference(next reference) {
	w.reference = next
	if next.unreadable {
		w.count("autoscaler", "makes the reference unreadable", "")
	} else {
		w.count("autoscaler", "sets the reference to", strconv.Itoa(next.replicas))
	}
	w.observeTargets()
	for _, proc := range w.processes {
		proc.watches.reference.send(proc.references.list())
	}
}

// references stands in for a replica's scale layer.
type references struct {
	proc *process

	mu        sync.Mutex
	followers map[group.Key]bool
	reading   group.Reading
	status    int // what it was last told to write back
}

func newReferences(proc *process) *references {
	return &references{proc: proc, followers: map[group.Key]bool{}}
}

func (r *references) list() func() {
	reading := r.proc.w.reference.reading()
	return func() {
		r.mu.Lock()
		r.reading = reading
		followers := maps.Clone(r.followers)
		r.mu.Unlock()
		for key := range followers {
			r.proc.queue.Add(key)
		}
	}
}

func (r *references) Follow(key group.Key, refs []settings.Ref) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(refs) == 0 {
		delete(r.followers, key)
	} else {
		r.followers[key] = true
	}
}

func (r *references) Read(string, settings.Ref) group.Reading {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reading
}

func (r *references) Confirm(ctx context.Context, _ string, ref settings.Ref) group.Reading {
	if home := r.proc.w.sites[r.proc.w.referenceHome]; home != r.proc.site {
		limited, cancel := context.WithTimeout(addressed(ctx, home), peer.Timeout)
		defer cancel()
		ctx = limited
	}
	reading, err := read(ctx, r.proc, "get scale", ref.Name, func() (group.Reading, error) {
		return r.proc.w.reference.reading(), nil
	})
	if err != nil {
		return group.Reading{Err: err}
	}
	return reading
}

func (*references) Namespaced(string, settings.Ref) bool { return true }

func (r *references) WriteBack(_ string, _ settings.Ref, replicas int, wanted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if wanted {
		r.status = replicas
	}
}

func (r *references) writtenBack() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.status
}
