package cluster

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/panics"
)

// For each list, the API server goes through all the objects of that kind in the namespace, whatever the selector. So
// when many groups of a namespace need a list at once, they wait for a moment and share one. That list is sent only
// after the last of them has asked, so each gets what a list of its own could have shown.
const (
	listsAtOnce = 2
	// maxSharers keeps the merged selector, which is part of the URL, at a size that proxies accept.
	maxSharers = 32
	// sharedListTimeout bounds a list that no caller's context ends.
	sharedListTimeout = 30 * time.Second
)

// lister lists the objects of one kind that match a selector, in the namespace that it was made for.
type lister[T any] func(ctx context.Context, selector string) ([]T, error)

// sharedLists merges the lists of one kind. The zero value is ready to use.
type sharedLists[T any] struct {
	mu     sync.Mutex
	queues map[listShape]*listQueue[T]
}

// listShape is what lists must have in common to be merged: their selectors may differ only in the values they accept.
type listShape struct{ namespace, selector string }

type listQueue[T any] struct {
	slots kube.Slots
	// users counts the lists that are waiting or under way.
	users int
	// open is the waiting list that callers can still join, or nil.
	open *sharedList[T]
}

type sharedList[T any] struct {
	selectors []labels.Requirements
	done      chan struct{}
	objects   []T
	err       error
}

// list returns the objects that match the selector, as the API server has them at some moment during the call.
func (s *sharedLists[T]) list(
	ctx context.Context, namespace, selector string, send lister[T], labelsOf func(T) labels.Labels,
) ([]T, error) {
	requirements, err := labels.ParseToRequirements(selector)
	if err != nil {
		return nil, err
	}
	shape := listShape{namespace, shapeOf(requirements)}
	shared, release := s.join(ctx, shape, requirements, send)
	if shared == nil {
		defer release()
		return send(ctx, selector)
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-shared.done:
	}
	own := labels.NewSelector().Add(requirements...)
	isOthers := func(object T) bool { return !own.Matches(labelsOf(object)) }
	return slices.DeleteFunc(slices.Clone(shared.objects), isOthers), shared.err
}

// join returns the list to wait for. If the caller may send its own at once, it returns what to call afterwards.
func (s *sharedLists[T]) join(
	ctx context.Context, shape listShape, selector labels.Requirements, send lister[T],
) (shared *sharedList[T], release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queues == nil {
		s.queues = map[listShape]*listQueue[T]{}
	}
	queue := s.queues[shape]
	if queue == nil {
		queue = &listQueue[T]{slots: kube.NewSlots(listsAtOnce)}
		s.queues[shape] = queue
	}
	if queue.open == nil || len(queue.open.selectors) == maxSharers {
		queue.users++
		if free := queue.slots.TryTake(); free != nil {
			return nil, func() { s.leave(shape, free) }
		}
		queue.open = &sharedList[T]{done: make(chan struct{})}
		go s.sendShared(context.WithoutCancel(ctx), shape, queue, queue.open, send)
	}
	queue.open.selectors = append(queue.open.selectors, selector)
	return queue.open, nil
}

func (s *sharedLists[T]) sendShared(
	ctx context.Context, shape listShape, queue *listQueue[T], shared *sharedList[T], send lister[T],
) {
	defer close(shared.done)
	ctx, cancel := context.WithTimeout(ctx, sharedListTimeout)
	defer cancel()
	defer s.leave(shape, queue.slots.Take(ctx))
	s.mu.Lock()
	if queue.open == shared {
		queue.open = nil
	}
	s.mu.Unlock()
	shared.err = panics.Catch(func() error {
		selector, err := merge(shared.selectors)
		if err == nil {
			shared.objects, err = send(ctx, selector)
		}
		return err
	})
}

func (s *sharedLists[T]) leave(shape listShape, freeSlot func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	freeSlot()
	s.queues[shape].users--
	if s.queues[shape].users == 0 {
		delete(s.queues, shape)
	}
}

func acceptsValues(r labels.Requirement) bool {
	return slices.Contains([]selection.Operator{selection.In, selection.Equals, selection.DoubleEquals}, r.Operator())
}

func shapeOf(selector labels.Requirements) string {
	var parts []string
	for _, r := range selector {
		if acceptsValues(r) {
			parts = append(parts, r.Key()+" in")
		} else {
			parts = append(parts, r.String())
		}
	}
	return strings.Join(parts, ",")
}

// merge returns a selector that matches whatever one of the selectors matches. They must have the same shape.
func merge(selectors []labels.Requirements) (string, error) {
	merged := slices.Clone(selectors[0])
	for i, r := range merged {
		if !acceptsValues(r) {
			continue
		}
		var values []string
		for _, selector := range selectors {
			values = append(values, selector[i].ValuesUnsorted()...)
		}
		slices.Sort(values)
		widened, err := labels.NewRequirement(r.Key(), selection.In, slices.Compact(values))
		if err != nil {
			return "", err
		}
		merged[i] = *widened
	}
	return labels.NewSelector().Add(merged...).String(), nil
}
