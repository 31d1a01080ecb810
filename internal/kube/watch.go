package kube

import (
	"cmp"
	"context"
	"math"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// pageSize bounds how many untrimmed objects are in memory while listing from a server that cannot stream a list. A
// very long list goes on with larger pages, since each page costs etcd a count of all that are left.
func pageSize(listed int) int64 {
	if listed < 10000 {
		return 100
	}
	return 500
}

// Source lists and watches one resource.
type Source struct {
	List  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Client is the part of a typed, dynamic or metadata client that a Source needs.
type Client[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// From makes a Source of the objects that match a label selector. Without one, a list uses the selector in its options.
func From[L runtime.Object](client Client[L], selector string) Source {
	return Source{
		List: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.LabelSelector = cmp.Or(selector, options.LabelSelector)
			return client.List(ctx, options)
		},
		watch: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = selector
			return client.Watch(ctx, options)
		},
	}
}

// Named narrows the Source to one object.
func (s Source) Named(name string) Source {
	selector := fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
	return Source{
		List: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = selector
			return s.List(ctx, options)
		},
		watch: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = selector
			return s.watch(ctx, options)
		},
	}
}

// Watch follows objects of type O, and passes on only the values that Trim makes of them.
// It keeps no copy, and never holds a whole list of untrimmed objects. The
// callbacks run on one goroutine, in the order of the events.
type Watch[O runtime.Object, T any] struct {
	Source Source
	// Permission is what the watch needs. Consequence tells the log what happens while it is missing.
	Permission  Permission
	Consequence string

	Trim    func(O) T
	Put     func(T)
	Remove  func(T)
	Replace func([]T) // gets a complete list: at first, and whenever the watch has to start again
	// Unwanted leaves a value out of a complete list, and makes its Put a Remove. Optional.
	Unwanted func(T) bool
	// Broken is called when events may be missed until the next Replace. Optional.
	Broken func(error)
}

// Run follows the objects until the context ends.
func (w Watch[O, T]) Run(ctx context.Context, permissions *Permissions) {
	initialBackoff := wait.Backoff{
		Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Cap: 5 * time.Second, Steps: math.MaxInt32,
	}
	reflector := cache.NewReflectorWithOptions(
		&cache.ListWatch{ListWithContextFunc: w.list, WatchFuncWithContext: w.Source.watch},
		nil, sink[O, T]{w}, cache.ReflectorOptions{Name: w.Permission.Resource, Backoff: new(initialBackoff)})
	for backoff := initialBackoff; ; {
		began := time.Now()
		err := reflector.ListAndWatchWithContext(ctx)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) > time.Minute {
			backoff = initialBackoff
		}
		if err != nil && w.Broken != nil {
			w.Broken(err)
		}
		if apierrors.IsForbidden(err) {
			permissions.RecordDenied(w.Permission, w.Consequence)
			permissions.Await(ctx, w.Permission)
		} else {
			Sleep(ctx, backoff.Step(), nil)
		}
	}
}

// Sleep returns after the duration, on a signal, or when the context ends.
func Sleep(ctx context.Context, d time.Duration, signal <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-signal:
	case <-time.After(d):
	}
}

// list reads page by page. It ignores the reflector's options, because the API
// server answers a list at resourceVersion 0 in one piece whatever the limit.
func (w Watch[O, T]) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	all := &metainternalversion.List{}
	for options, listed := (metav1.ListOptions{}), 0; ; listed += int(options.Limit) {
		options.Limit = pageSize(listed)
		page, err := w.Source.List(ctx, options)
		if err != nil {
			return nil, err
		}
		info, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			if next := w.trim(item); w.wants(next.value) {
				all.Items = append(all.Items, next)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		all.ResourceVersion = info.GetResourceVersion()
		options.Continue = info.GetContinue()
		if options.Continue == "" {
			return all, nil
		}
	}
}

func (w Watch[O, T]) trim(object any) trimmed[T] {
	if done, ok := object.(trimmed[T]); ok {
		return done
	}
	return trimmed[T]{w.Trim(object.(O))} //nolint:forcetypeassert // the Source delivers O
}

func (w Watch[O, T]) wants(value T) bool { return w.Unwanted == nil || !w.Unwanted(value) }

// trimmed carries a value through the reflector, which wants API objects.
type trimmed[T any] struct{ value T }

func (trimmed[T]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (t trimmed[T]) DeepCopyObject() runtime.Object { return t }

// sink is the reflector's store.
type sink[O runtime.Object, T any] struct{ w Watch[O, T] }

func (s sink[O, T]) Add(object any) error {
	if value := s.w.trim(object).value; s.w.wants(value) {
		s.w.Put(value)
	} else {
		s.w.Remove(value)
	}
	return nil
}

func (s sink[O, T]) Update(object any) error { return s.Add(object) }

func (s sink[O, T]) Delete(object any) error {
	s.w.Remove(s.w.trim(object).value)
	return nil
}

func (sink[O, T]) Resync() error { return nil }

func (s sink[O, T]) Replace(objects []any, _ string) error {
	var values []T
	for _, object := range objects {
		if value := s.w.trim(object).value; s.w.wants(value) {
			values = append(values, value)
		}
	}
	s.w.Replace(values)
	return nil
}

// Transformer makes the reflector trim a streamed list item by item.
func (s sink[O, T]) Transformer() cache.TransformFunc {
	return func(object any) (any, error) { return s.w.trim(object), nil }
}
