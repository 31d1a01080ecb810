package testbed

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// maxMembers is how many pods of a StatefulSet have a listener.
const maxMembers = 8

// PortName is the name of the container port on which Members answer.
const PortName = "admin"

// Members is the application of one StatefulSet, for checks. Each pod has a loopback address of its own, at which it
// answers 200 on every path that has no Handler. Commands that run in the pods go to the same Handlers.
type Members struct {
	*Zone
	Port string

	subnet string

	mu       sync.Mutex
	handlers map[string]Handler
	calls    []Call
}

// Handler answers a request to the pod of an ordinal.
type Handler func(ordinal int, w http.ResponseWriter, r *http.Request)

var subnets atomic.Int32

// Members creates the StatefulSet <name>-zone-a with the label app: <name> and none of Echelon's.
// It does not wait for the pods.
func (n *Namespace) Members(name string, replicas int32, options ...Option) *Members {
	n.T.Helper()
	number := int(subnets.Add(1))
	m := &Members{
		Port: FreePort(n.T), subnet: fmt.Sprintf("127.%d.%d.", 48+number/250, number%250), handlers: map[string]Handler{},
	}
	addressed := func(s *appsv1.StatefulSet) {
		s.Spec.Template.Annotations[AnnotationIP] = m.subnet + "%d"
		port := corev1.ContainerPort{Name: PortName, ContainerPort: mustPort(n.T, m.Port)}
		s.Spec.Template.Spec.Containers[0].Ports = []corev1.ContainerPort{port}
	}
	m.Zone = n.Zone(name, "a", replicas, append([]Option{Unlabelled, addressed}, options...)...)
	for ordinal := range maxMembers {
		listener, err := new(net.ListenConfig).Listen(n.T.Context(), "tcp", m.Address(ordinal))
		require.NoError(n.T, err)
		serve := func(w http.ResponseWriter, r *http.Request) { m.serve(ordinal, w, r) }
		server := &http.Server{Handler: http.HandlerFunc(serve), ReadHeaderTimeout: Patience}
		go func() { _ = server.Serve(listener) }()
		n.T.Cleanup(func() { _ = server.Close() })
	}
	return m
}

// Address is the host and port of a pod.
func (m *Members) Address(ordinal int) string { return fmt.Sprint(m.subnet, ordinal+1, ":", m.Port) }

// Zones returns the StatefulSet as a group of one zone.
func (m *Members) Zones() Zones { return Zones{m.Zone} }

func (m *Members) serve(ordinal int, w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	m.calls = append(m.calls, Call{Method: r.Method, Pod: m.Pod(ordinal), Path: r.URL.Path, Header: r.Header})
	handler := m.handlers[r.URL.Path]
	m.mu.Unlock()
	if handler != nil {
		handler(ordinal, w, r)
	}
}

// Handle replaces the Handler of a path; nil removes it.
func (m *Members) Handle(path string, handler Handler) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handlers[path] = handler
}

// Refuse makes the pods of these ordinals answer 503 on a path, and all others 200.
func (m *Members) Refuse(path string, ordinals ...int) {
	m.Handle(path, func(ordinal int, w http.ResponseWriter, _ *http.Request) {
		if slices.Contains(ordinals, ordinal) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
}

// Lead makes one pod answer "role: leader" on /role, and the others "role: follower". A request to /step-down on the
// leader hands over to the first of the other pods.
func (m *Members) Lead(ordinal int) (leader func() int) {
	var current atomic.Int64
	current.Store(int64(ordinal))
	leader = func() int { return int(current.Load()) }
	m.Handle("/role", func(ordinal int, w http.ResponseWriter, _ *http.Request) {
		role := "follower"
		if ordinal == leader() {
			role = "leader"
		}
		_, _ = io.WriteString(w, "role: "+role+"\n")
	})
	m.Handle("/step-down", func(ordinal int, _ http.ResponseWriter, _ *http.Request) {
		next := 0
		if ordinal == 0 {
			next = 1
		}
		current.CompareAndSwap(int64(ordinal), int64(next))
	})
	return leader
}

// Calls lists the requests so far on a path.
func (m *Members) Calls(path string) []Call {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.calls), func(c Call) bool { return c.Path != path })
}

// Asked lists the pods that have had a request on a path, once each and in name order.
func (m *Members) Asked(path string) (pods []string) {
	for _, call := range m.Calls(path) {
		pods = append(pods, call.Pod)
	}
	slices.Sort(pods)
	return slices.Compact(pods)
}

// OnNodes is the Option that puts the pod of each ordinal on the node <namespace>-<name> at that place in the list.
func (n *Namespace) OnNodes(names ...string) Option {
	return func(s *appsv1.StatefulSet) {
		s.Spec.Template.Spec.NodeName = ""
		s.Spec.Template.Annotations[AnnotationNodes] = n.Name + "-" + strings.Join(names, ","+n.Name+"-")
	}
}
