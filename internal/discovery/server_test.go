package discovery

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/settings"
)

const (
	fleetsPath = "/apis/example.com/v1/namespaces/prod/fleets"
	scalePath  = fleetsPath + "/eu/scale"
	statusPath = fleetsPath + "/eu/status"
	crdsPath   = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	fleetCRD   = "fleets.example.com"
)

var (
	fleetRef = settings.Ref{Group: "example.com", Kind: "Fleet", Name: "eu"}
	groupKey = group.Key{Namespace: "prod", Name: "db"}
)

// server is an API server in memory, with one CRD and one object of that kind. It is an http.RoundTripper, so that
// tests run on synctest's clock.
type server struct {
	mu           sync.Mutex
	installed    bool
	version      int
	spec, status int
	scaleBody    string         // replaces the answer to /scale
	failures     map[string]int // an HTTP status by path
	requests     map[string]int // by path
	notOlderThan string         // the resourceVersion that the last request for /scale asked for
	watches      map[string]*io.PipeWriter
	changes      int // calls of Options.Changed
}

func newServer() *server {
	return &server{
		installed: true, version: 1, spec: 3,
		failures: map[string]int{}, requests: map[string]int{}, watches: map[string]*io.PipeWriter{},
	}
}

// follow starts a Layer that follows the object.
func (s *server) follow(t *testing.T) *Layer {
	t.Helper()
	dialer := &kube.Dialer{
		Config: &rest.Config{Host: "127.0.0.1", QPS: -1, ContentConfig: rest.ContentConfig{ContentType: "application/json"}},
		Client: &http.Client{Transport: s},
	}
	reviews := kube.Dial(dialer, authorizationclient.NewForConfigAndClient).SelfSubjectAccessReviews()
	layer := New(klog.NewContext(t.Context(), klog.Logger{}), Options{
		Discovery:   kube.Dial(dialer, discovery.NewDiscoveryClientForConfigAndClient),
		Dynamic:     kube.Dial(dialer, dynamic.NewForConfigAndClient),
		Metadata:    kube.Dial(dialer, metadata.NewForConfigAndClient),
		Permissions: kube.NewPermissions(reviews, slog.New(slog.DiscardHandler)),
		Interval:    5 * time.Second,
		Changed: func(group.Key) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.changes++
		},
	})
	require.NoError(t, dialer.Err)
	t.Cleanup(layer.Wait)
	layer.Follow(groupKey, []settings.Ref{fleetRef})
	synctest.Wait()
	return layer
}

// change edits the server, and lets the Layer react for that long.
func (s *server) change(wait time.Duration, edit func()) {
	s.mu.Lock()
	s.version++
	edit()
	s.mu.Unlock()
	<-time.After(wait)
	synctest.Wait()
}

func (s *server) metadata(collection string) string {
	name, namespace := "eu", "prod"
	if collection == crdsPath {
		name, namespace = fleetCRD, ""
	}
	return fmt.Sprintf(`{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata",
		"metadata": {"name": %q, "namespace": %q, "resourceVersion": "%d"}}`, name, namespace, s.version)
}

func (s *server) notify(collection, eventType string) {
	_, _ = fmt.Fprintf(s.watches[collection], `{"type": %q, "object": %s}`, eventType, s.metadata(collection))
}

// expire ends a watch as the API server does when it no longer has the events.
func (s *server) expire(collection string) {
	_, _ = io.WriteString(s.watches[collection], `{"type": "ERROR", "object":
		{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}}`)
}

func (s *server) RoundTrip(request *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[request.URL.Path]++
	if request.URL.Path == scalePath {
		s.notOlderThan = request.URL.Query().Get("resourceVersion")
	}
	code, body := s.answer(request)
	recorder := httptest.NewRecorder()
	recorder.Header().Set("Content-Type", "application/json")
	recorder.WriteHeader(code)
	_, _ = recorder.WriteString(body)
	response := recorder.Result()
	if code == http.StatusOK && request.URL.Query().Has("watch") {
		reader, writer := io.Pipe()
		context.AfterFunc(request.Context(), func() { _ = writer.Close() })
		response.Body, s.watches[request.URL.Path] = reader, writer
	}
	return response, nil
}

func (s *server) answer(request *http.Request) (int, string) {
	switch url := request.URL.Path; {
	case s.failures[url] != 0:
		return s.failures[url], ""
	case request.URL.Query().Has("sendInitialEvents"):
		return http.StatusBadRequest, ""
	case path.Base(url) == "selfsubjectaccessreviews":
		return http.StatusOK, fmt.Sprintf(`{"status": {"allowed": %t}}`, len(s.failures) == 0)
	case url == "/api" || (url == "/apis" && !s.installed):
		return http.StatusOK, "{}"
	case url == crdsPath || (url == fleetsPath && s.installed):
		items := ""
		if s.installed {
			items = s.metadata(url)
		}
		return http.StatusOK, fmt.Sprintf(`{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadataList",
			"metadata": {"resourceVersion": "%d"}, "items": [%s]}`, s.version, items)
	case !s.installed:
	case url == "/apis":
		return http.StatusOK, `{"groups": [{"name": "example.com",
			"versions": [{"groupVersion": "example.com/v1", "version": "v1"}]}]}`
	case url == "/apis/example.com/v1":
		return http.StatusOK, `{"groupVersion": "example.com/v1", "resources": [
			{"name": "fleets", "kind": "Fleet", "namespaced": true}, {"name": "fleets/scale"}, {"name": "fleets/status"}]}`
	case url == scalePath && s.scaleBody != "":
		return http.StatusOK, s.scaleBody
	case url == scalePath:
		return http.StatusOK, scaleWith(fmt.Sprintf(
			`"metadata": {"resourceVersion": "%d"}, "spec": {"replicas": %d}, "status": {"replicas": %d}`,
			s.version, s.spec, s.status))
	case url == statusPath:
		return s.patchStatus(request.Body)
	}
	return http.StatusNotFound, ""
}

func (s *server) patchStatus(body io.Reader) (int, string) {
	var patch struct {
		Metadata map[string]string `json:"metadata"`
		Status   map[string]int    `json:"status"`
	}
	if json.NewDecoder(body).Decode(&patch) != nil || patch.Metadata["resourceVersion"] != strconv.Itoa(s.version) {
		return http.StatusConflict, ""
	}
	s.version++
	s.status = patch.Status["replicas"]
	return http.StatusOK, strings.Replace(s.metadata(fleetsPath), "PartialObjectMetadata", "Fleet", 1)
}

func scaleWith(fields string) string {
	return `{"apiVersion": "autoscaling/v1", "kind": "Scale", ` + fields + `}`
}
