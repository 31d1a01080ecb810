package clustertest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"

	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
	gt "echelon.dev/echelon/test/grouptest"
)

// Budgets is the resource of ZoneAwarePodDisruptionBudgets.
var Budgets = zpdb.Resource.Resource

var kindOf = map[string]schema.GroupVersionKind{
	"statefulsets":         {Group: "apps", Version: "v1", Kind: "StatefulSet"},
	"pods":                 {Version: "v1", Kind: "Pod"},
	"nodes":                {Version: "v1", Kind: "Node"},
	"events":               {Version: "v1", Kind: "Event"},
	"configmaps":           {Version: "v1", Kind: "ConfigMap"},
	"leases":               {Group: "coordination.k8s.io", Version: "v1", Kind: "Lease"},
	"poddisruptionbudgets": {Group: "policy", Version: "v1", Kind: "PodDisruptionBudget"},
	Budgets:                zpdb.Resource.GroupVersion().WithKind(zpdb.Kind),
}

// APIServer stores objects, and answers client-go's requests for them. As an http.Handler it serves a port. As an
// http.RoundTripper it needs none, so it works under synctest, and it serves watches too.
//
// An action is a verb with a resource, such as "list pods".
type APIServer struct {
	// Before is called with the action of each request, before it is served. It may be nil.
	Before func(action string)

	mu       sync.Mutex
	version  int
	objects  map[objectKey]*unstructured.Unstructured
	failures map[string]int
	requests map[string][]string
	watches  map[chan []byte]objectKey
}

type objectKey struct{ resource, namespace, name string }

func (k objectKey) covers(other objectKey) bool {
	return k.resource == other.resource && (k.namespace == "" || k.namespace == other.namespace)
}

// NewAPIServer makes an APIServer with those zones.
func NewAPIServer(zones ...gt.ZoneBuilder) *APIServer {
	s := &APIServer{
		objects:  map[objectKey]*unstructured.Unstructured{},
		failures: map[string]int{},
		requests: map[string][]string{},
		watches:  map[chan []byte]objectKey{},
	}
	s.Apply(zones...)
	return s
}

// Apply creates or replaces zones with their pods.
func (s *APIServer) Apply(zones ...gt.ZoneBuilder) {
	for _, zone := range zones {
		s.Put("statefulsets", zone.StatefulSet())
		for _, pod := range zone.Build().Pods {
			s.PutPod(zone, pod.Ordinal)
		}
	}
}

// PutPod creates or replaces one pod of a zone, with the label that Kubernetes gives to every pod of a StatefulSet.
func (s *APIServer) PutPod(zone gt.ZoneBuilder, ordinal int) {
	pod := zone.PodObject(ordinal)
	pod.Labels[workload.PodLabel] = pod.Name
	s.Put("pods", pod)
}

// Budget returns a budget named db for the pods of the builders.
func Budget(generation, maxUnavailable int64) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"metadata": map[string]any{"namespace": gt.Namespace, "name": gt.Group, "uid": "budget", "generation": generation},
		"spec": map[string]any{
			"maxUnavailable": maxUnavailable,
			"selector":       map[string]any{"matchLabels": map[string]any{"app": gt.Group}},
		},
	}}
}

// Put creates or replaces an object.
func (s *APIServer) Put(resource string, object runtime.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store(resource, toUnstructured(object))
}

// Get returns an object of the tests' namespace, or nil.
func (s *APIServer) Get(resource, name string) *unstructured.Unstructured {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[objectKey{resource, gt.Namespace, name}].DeepCopy()
}

// Delete removes an object of the tests' namespace.
func (s *APIServer) Delete(resource, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := objectKey{resource, gt.Namespace, name}
	s.notify(key, watch.Deleted, s.objects[key])
	delete(s.objects, key)
}

// Fail answers an action with an HTTP status from now on, or serves it again for 0. An action may name a namespace,
// as in "list pods in prod". Access reviews deny the actions that fail with 403.
func (s *APIServer) Fail(action string, status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures[action] = status
}

// Expire ends the open watches of a resource, as the API server does when it no longer has their events.
func (s *APIServer) Expire(resource string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for events, scope := range s.watches {
		if scope.resource == resource {
			events <- encode(map[string]any{"type": watch.Error, "object": failure(http.StatusGone, "watch")})
			delete(s.watches, events)
		}
	}
}

// Requests returns the name or the selector of each request for an action so far.
func (s *APIServer) Requests(action string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests[action])
}

// Writes returns the actions that have tried to change an object so far, once for each request.
func (s *APIServer) Writes() (actions []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, action := range slices.Sorted(maps.Keys(s.requests)) {
		verb, resource, _ := strings.Cut(action, " ")
		if !slices.Contains([]string{"get", "list", "watch"}, verb) && resource != "selfsubjectaccessreviews" {
			actions = append(actions, slices.Repeat([]string{action}, len(s.requests[action]))...)
		}
	}
	return actions
}

func (s *APIServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply, _ := s.RoundTrip(r)
	defer func() { _ = reply.Body.Close() }()
	maps.Copy(w.Header(), reply.Header)
	w.WriteHeader(reply.StatusCode)
	_, _ = io.Copy(w, reply.Body)
}

// RoundTrip answers a request. It never returns an error.
func (s *APIServer) RoundTrip(r *http.Request) (*http.Response, error) {
	verb, key := parseRequest(r)
	action, query := verb+" "+key.resource, r.URL.Query()
	if s.Before != nil {
		s.Before(action)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[action] = append(s.requests[action], key.name+query.Get("labelSelector")+query.Get("fieldSelector"))
	reply := &http.Response{Header: http.Header{"Content-Type": {"application/json"}}, Request: r}
	status, object := s.serve(r, verb, key)
	if status != http.StatusOK {
		object = failure(status, action)
	}
	reply.StatusCode, reply.Body = status, io.NopCloser(bytes.NewReader(encode(object)))
	if status == http.StatusOK && verb == "watch" {
		reply.Body = s.watch(r, key)
	}
	return reply, nil
}

func parseRequest(r *http.Request) (verb string, key objectKey) {
	parts := strings.Split(r.URL.Path, "/")
	parts = parts[slices.Index(parts, "v1")+1:]
	if len(parts) > 2 && parts[0] == "namespaces" {
		key.namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	key.resource, key.name = parts[0], parts[1]
	switch {
	case r.URL.Query().Has("watch"):
		return "watch", key
	case r.Method == http.MethodGet && key.name == "":
		return "list", key
	}
	renamed := map[string]string{http.MethodPost: "create", http.MethodPut: "update"}
	return cmp.Or(renamed[r.Method], strings.ToLower(r.Method)), key
}

func (s *APIServer) failureOf(verb, resource, namespace string) int {
	return cmp.Or(s.failures[verb+" "+resource], s.failures[verb+" "+resource+" in "+namespace])
}

func (s *APIServer) serve(r *http.Request, verb string, key objectKey) (status int, object any) {
	if status := s.failureOf(verb, key.resource, key.namespace); status != 0 {
		return status, nil
	}
	stored := s.objects[key]
	switch {
	case verb == "create" || verb == "update":
		return s.write(r, key)
	case key.resource == "":
		return http.StatusOK, map[string]any{"resources": []any{map[string]any{"name": Budgets}}}
	case r.URL.Query().Has("sendInitialEvents"):
		return http.StatusBadRequest, nil
	case verb == "watch":
		return http.StatusOK, nil
	case verb == "list":
		return s.list(r, key)
	case stored == nil:
		return http.StatusNotFound, nil
	case verb == "get":
		return http.StatusOK, stored
	case verb == "patch":
		var patch map[string]any
		if err := json.NewDecoder(r.Body).Decode(&patch); err != nil {
			return http.StatusBadRequest, nil
		}
		return s.replace(key, &unstructured.Unstructured{Object: merge(stored.DeepCopy().Object, patch)})
	}
	return http.StatusMethodNotAllowed, nil
}

func (s *APIServer) write(r *http.Request, key objectKey) (int, any) {
	body, _ := io.ReadAll(r.Body)
	sent, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	if err != nil {
		return http.StatusBadRequest, nil
	}
	if review, isReview := sent.(*authorizationv1.SelfSubjectAccessReview); isReview {
		asked := review.Spec.ResourceAttributes
		review.Status.Allowed = s.failureOf(asked.Verb, asked.Resource, asked.Namespace) != http.StatusForbidden
		return http.StatusOK, review
	}
	next := toUnstructured(sent)
	next.SetNamespace(key.namespace)
	key.name = next.GetName()
	return s.replace(key, next)
}

// replace stores an object if it has the UID and the resourceVersion of the one that is stored.
func (s *APIServer) replace(key objectKey, next *unstructured.Unstructured) (int, any) {
	old := cmp.Or(s.objects[key], &unstructured.Unstructured{})
	if old.GetUID() != next.GetUID() || old.GetResourceVersion() != next.GetResourceVersion() {
		return http.StatusConflict, nil
	}
	s.store(key.resource, next)
	return http.StatusOK, next
}

func (s *APIServer) store(resource string, object *unstructured.Unstructured) {
	s.version++
	object.SetResourceVersion(strconv.Itoa(s.version))
	object.SetGroupVersionKind(kindOf[resource])
	key := objectKey{resource, object.GetNamespace(), object.GetName()}
	s.objects[key] = object
	s.notify(key, watch.Modified, object)
}

func (s *APIServer) list(r *http.Request, scope objectKey) (int, any) {
	byLabel, labelErr := labels.Parse(r.URL.Query().Get("labelSelector"))
	byField, fieldErr := fields.ParseSelector(r.URL.Query().Get("fieldSelector"))
	if labelErr != nil || fieldErr != nil {
		return http.StatusBadRequest, nil
	}
	var items []*unstructured.Unstructured
	for key, object := range s.objects {
		values := fields.Set{}
		for _, term := range byField.Requirements() {
			values[term.Field], _, _ = unstructured.NestedString(object.Object, strings.Split(term.Field, ".")...)
		}
		if scope.covers(key) && byLabel.Matches(labels.Set(object.GetLabels())) && byField.Matches(values) {
			items = append(items, object)
		}
	}
	slices.SortFunc(items, func(a, b *unstructured.Unstructured) int { return cmp.Compare(a.GetName(), b.GetName()) })
	apiVersion, kind := kindOf[scope.resource].ToAPIVersionAndKind()
	if strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata") {
		apiVersion, kind = "meta.k8s.io/v1", "PartialObjectMetadata"
	}
	return http.StatusOK, map[string]any{
		"apiVersion": apiVersion, "kind": kind + "List", "items": items,
		"metadata": map[string]any{"resourceVersion": strconv.Itoa(s.version)},
	}
}

// watch streams the events from now on, whatever the request's selectors and resourceVersion are.
func (s *APIServer) watch(r *http.Request, scope objectKey) io.ReadCloser {
	events := make(chan []byte, 1000)
	s.watches[events] = scope
	reader, writer := io.Pipe()
	go func() {
		defer func() { _ = writer.Close() }()
		for {
			select {
			case event := <-events:
				_, _ = writer.Write(event)
			case <-r.Context().Done():
				return
			}
		}
	}()
	return reader
}

func (s *APIServer) notify(key objectKey, change watch.EventType, object *unstructured.Unstructured) {
	for events, scope := range s.watches {
		if scope.covers(key) {
			events <- encode(map[string]any{"type": change, "object": object})
		}
	}
}

// merge applies a JSON merge patch.
func merge(object, patch map[string]any) map[string]any {
	if object == nil {
		object = map[string]any{}
	}
	for key, value := range patch {
		switch nested := value.(type) {
		case nil:
			delete(object, key)
		case map[string]any:
			old, _ := object[key].(map[string]any)
			object[key] = merge(old, nested)
		default:
			object[key] = value
		}
	}
	return object
}

func failure(code int, action string) any {
	status := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "", 0, false).ErrStatus
	status.APIVersion, status.Kind, status.Message = "v1", "Status", action+": "+http.StatusText(code)
	return status
}

func toUnstructured(object runtime.Object) *unstructured.Unstructured {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object.DeepCopyObject())
	if err != nil {
		panic(err)
	}
	return &unstructured.Unstructured{Object: content}
}

func encode(object any) []byte {
	text, err := json.Marshal(object)
	if err != nil {
		panic(err)
	}
	return text
}
