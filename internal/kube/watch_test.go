package kube_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	"echelon.dev/echelon/internal/kube"
	gt "echelon.dev/echelon/test/grouptest"
)

const selector = "app=db"

var errForbidden = apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no rule allows it"))

// podServer lists and watches pods as an API server does. It has no pods for another label selector than selector.
type podServer struct {
	// streams says whether the server can send the initial list through a watch.
	streams bool
	// requests holds "list", "stream", or "watch from" and a resource version.
	requests journal[string]

	mu    sync.Mutex
	names []string
	// err fails every request, and laterPageErr fails the lists that continue an earlier one.
	err, laterPageErr error
	watcher           *watch.RaceFreeFakeWatcher
}

func pod(name, version string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: version}}
}

func (srv *podServer) matching(options metav1.ListOptions) []string {
	if options.LabelSelector != selector {
		return nil
	}
	return srv.names
}

func (srv *podServer) List(_ context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
	srv.requests.add("list")
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if srv.err != nil {
		return nil, srv.err
	}
	if options.Continue != "" && srv.laterPageErr != nil {
		return nil, srv.laterPageErr
	}
	page := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "10"}}
	first, _ := strconv.Atoi(options.Continue)
	names := srv.matching(options)[first:]
	// The API server ignores the limit of a list at resource version 0.
	if limit := int(options.Limit); limit > 0 && len(names) > limit && options.ResourceVersion != "0" {
		names = names[:limit]
		page.Continue = strconv.Itoa(first + limit)
	}
	for _, name := range names {
		page.Items = append(page.Items, *pod(name, "1"))
	}
	return page, nil
}

func (srv *podServer) Watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	stream := options.SendInitialEvents != nil
	switch {
	case !stream:
		srv.requests.add("watch from " + options.ResourceVersion)
	case srv.streams:
		srv.requests.add("stream")
	default:
		return nil, apierrors.NewBadRequest("sendInitialEvents is not supported")
	}
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if srv.err != nil {
		return nil, srv.err
	}
	srv.watcher = watch.NewRaceFreeFake()
	if stream {
		for _, name := range srv.matching(options) {
			srv.watcher.Add(pod(name, "1"))
		}
		end := pod("", "10")
		end.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
		srv.watcher.Action(watch.Bookmark, end)
	}
	return srv.watcher, nil
}

// change edits the server under its lock, and waits for the Watch to react.
func (srv *podServer) change(edit func()) {
	srv.mu.Lock()
	edit()
	srv.mu.Unlock()
	synctest.Wait()
}

// expireWatch ends the open watch as the API server does when it no longer has the events. It needs the lock.
func (srv *podServer) expireWatch() {
	srv.watcher.Error(&apierrors.NewResourceExpired("too old resource version").ErrStatus)
}

// follower is a running Watch that trims each pod to its name.
type follower struct {
	*authorizer
	// calls holds the calls of Put, Remove and Replace.
	calls   journal[string]
	trimmed journal[string]
	broken  journal[error]
}

// follow starts a Watch that runs until the test ends. synctest fails the test if Run does not return then.
func follow(t *testing.T, srv *podServer, edits ...func(*kube.Watch[*corev1.Pod, string])) *follower {
	t.Helper()
	f := &follower{authorizer: newAuthorizer()}
	w := kube.Watch[*corev1.Pod, string]{
		Source: kube.From(srv, selector), Permission: watchPods, Consequence: "nothing is rolled out",
		Trim: func(pod *corev1.Pod) string {
			f.trimmed.add(pod.Name)
			return pod.Name
		},
		Put:    func(name string) { f.calls.add("put " + name) },
		Remove: func(name string) { f.calls.add("remove " + name) },
		Replace: func(names []string) {
			f.calls.add("replace " + strings.Join(slices.Sorted(slices.Values(names)), " "))
		},
		Broken: f.broken.add,
	}
	for _, edit := range edits {
		edit(&w)
	}
	go w.Run(klog.NewContext(t.Context(), klog.Logger{}), f.permissions)
	synctest.Wait()
	return f
}

// onBothServers runs a test against a server with the pods a and b that streams its lists, and one that does not.
func onBothServers(t *testing.T, test func(*testing.T, *podServer)) {
	t.Helper()
	for name, streams := range map[string]bool{"with streamed lists": true, "with paged lists": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, &podServer{streams: streams, names: []string{"a", "b"}}) })
		})
	}
}

func manyNames(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("pod-%03d", i))
	}
	return names
}

func TestAWatchPassesOnTheListAndThenEachEventInOrder(t *testing.T) {
	onBothServers(t, func(t *testing.T, srv *podServer) {
		t.Helper()
		f := follow(t, srv)
		srv.change(func() {
			srv.watcher.Add(pod("c", "11"))
			srv.watcher.Modify(pod("a", "12"))
			srv.watcher.Delete(pod("b", "13"))
		})
		require.Equal(t, []string{"replace a b", "put c", "put a", "remove b"}, f.calls.take())
		require.Equal(t, []string{"a", "b", "c", "a", "b"}, f.trimmed.take(), "each object is trimmed once")
		require.Empty(t, f.broken.take())
	})
}

func TestAnUnwantedValueIsLeftOutOfAListAndRemovedOnAnEvent(t *testing.T) {
	onBothServers(t, func(t *testing.T, srv *podServer) {
		t.Helper()
		f := follow(t, srv, func(w *kube.Watch[*corev1.Pod, string]) {
			w.Unwanted = func(name string) bool { return name == "a" }
		})
		srv.change(func() {
			srv.watcher.Modify(pod("a", "11"))
			srv.watcher.Modify(pod("b", "12"))
		})
		require.Equal(t, []string{"replace b", "remove a", "put b"}, f.calls.take())
	})
}

func TestAStreamedListNeedsNoOtherRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := &podServer{streams: true, names: []string{"a"}}
		follow(t, srv)
		require.Equal(t, []string{"stream"}, srv.requests.take())
	})
}

func TestALongListIsReadInPagesAndPassedOnInOnePiece(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := &podServer{names: manyNames(250)}
		f := follow(t, srv)
		require.Equal(t, []string{"list", "list", "list", "watch from 10"}, srv.requests.take())
		require.Equal(t, []string{"replace " + strings.Join(manyNames(250), " ")}, f.calls.take())
	})
}

func TestAListThatFailsOnALaterPageIsNotPassedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := &podServer{names: manyNames(150), laterPageErr: errDown}
		f := follow(t, srv)
		require.Empty(t, f.calls.take())
		require.Len(t, f.broken.take(), 1)

		srv.change(func() { srv.laterPageErr = nil })
		gt.Advance(time.Second)
		require.Equal(t, []string{"replace " + strings.Join(manyNames(150), " ")}, f.calls.take())
	})
}

func TestAWatchThatTheServerClosesResumesWithoutARelist(t *testing.T) {
	onBothServers(t, func(t *testing.T, srv *podServer) {
		t.Helper()
		f := follow(t, srv)
		srv.change(func() { srv.watcher.Modify(pod("a", "11")) })
		srv.requests.take()
		srv.change(func() { srv.watcher.Stop() })
		srv.change(func() { srv.watcher.Delete(pod("b", "12")) })
		require.Equal(t, []string{"watch from 11"}, srv.requests.take())
		require.Equal(t, []string{"replace a b", "put a", "remove b"}, f.calls.take())
		require.Empty(t, f.broken.take())
	})
}

func TestAWatchThatHasExpiredRelistsAndFindsTheMissedChanges(t *testing.T) {
	onBothServers(t, func(t *testing.T, srv *podServer) {
		t.Helper()
		f := follow(t, srv)
		srv.change(func() {
			srv.names = []string{"b", "c"}
			srv.expireWatch()
		})
		gt.Advance(time.Second)
		srv.change(func() { srv.watcher.Add(pod("d", "11")) })
		require.Equal(t, []string{"replace a b", "replace b c", "put d"}, f.calls.take())
	})
}

func TestAFailingWatchIsReportedAndRetriedUntilTheServerIsBack(t *testing.T) {
	onBothServers(t, func(t *testing.T, srv *podServer) {
		t.Helper()
		srv.err = errDown
		f := follow(t, srv)
		broken := f.broken.take()
		require.Len(t, broken, 1)
		require.ErrorIs(t, broken[0], errDown)

		// The backoff grows to 5 seconds, and its jitter adds up to half of that.
		gt.Advance(time.Minute)
		f.broken.take()
		gt.Advance(time.Minute)
		require.InDelta(t, 10, len(f.broken.take()), 2)
		require.Empty(t, f.calls.take())
		require.Empty(t, f.log.take(), "only a 403 is logged as a missing permission")

		srv.change(func() { srv.err = nil })
		gt.Advance(8 * time.Second)
		require.Equal(t, []string{"replace a b"}, f.calls.take())
	})
}

func TestTheBackoffStartsOverAfterAWatchHasWorkedForAMinute(t *testing.T) {
	onBothServers(t, func(t *testing.T, srv *podServer) {
		t.Helper()
		srv.err = errDown
		f := follow(t, srv)
		gt.Advance(time.Minute)
		srv.change(func() { srv.err = nil })
		gt.Advance(2 * time.Minute)
		f.calls.take()

		srv.change(srv.expireWatch)
		gt.Advance(300 * time.Millisecond)
		require.Equal(t, []string{"replace a b"}, f.calls.take())
	})
}

func TestAWatchWithoutABrokenCallbackSurvivesAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := &podServer{names: []string{"a"}, err: errDown}
		f := follow(t, srv, func(w *kube.Watch[*corev1.Pod, string]) { w.Broken = nil })
		srv.change(func() { srv.err = nil })
		gt.Advance(time.Second)
		require.Equal(t, []string{"replace a"}, f.calls.take())
	})
}

func TestAForbiddenWatchSendsNoRequestUntilItsPermissionIsGranted(t *testing.T) {
	onBothServers(t, func(t *testing.T, srv *podServer) {
		t.Helper()
		srv.err = errForbidden
		f := follow(t, srv)
		require.Len(t, f.broken.take(), 1)
		srv.requests.take()
		gt.Advance(10 * time.Minute)
		require.Empty(t, srv.requests.take())
		require.Equal(t, []string{
			`level=WARN msg="a permission is missing" permission="list, watch on pods" namespace=prod ` +
				`consequence="nothing is rolled out"`,
		}, f.log.take())

		srv.change(func() { srv.err = nil })
		f.answer(nil, "list", "watch")
		gt.Advance(kube.RecheckInterval)
		require.Equal(t, []string{"replace a b"}, f.calls.take())
		require.False(t, f.permissions.Missing(t.Context(), watchPods))
	})
}

func TestAWatchThatIsForbiddenDespiteItsPermissionIsRetriedOncePerInterval(t *testing.T) {
	onBothServers(t, func(t *testing.T, srv *podServer) {
		t.Helper()
		srv.err = errForbidden
		f := follow(t, srv)
		f.answer(nil, "list", "watch")
		f.broken.take()
		gt.Advance(4 * kube.RecheckInterval)
		require.Len(t, f.broken.take(), 4)
	})
}

func TestSleepEndsWithTheFirstOfItsDurationItsSignalAndItsContext(t *testing.T) {
	for name, tc := range map[string]struct{ duration, signal, timeout time.Duration }{
		"the duration passes": {time.Second, time.Hour, time.Hour},
		"the signal comes":    {time.Hour, time.Second, time.Hour},
		"the context ends":    {time.Hour, time.Hour, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), tc.timeout)
				defer cancel()
				signal := make(chan struct{})
				defer time.AfterFunc(tc.signal, func() { close(signal) }).Stop()
				began := time.Now()
				kube.Sleep(ctx, tc.duration, signal)
				require.Equal(t, time.Second, time.Since(began))
			})
		})
	}
}
