package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"echelon.dev/echelon/internal/settings"
)

type coreClient struct {
	coreclient.CoreV1Interface
	proc *process
}

func (c coreClient) Pods(string) coreclient.PodInterface { return podClient{proc: c.proc} }

// RESTClient serves discovery, and the list, the deletion and the update of pods.
func (c coreClient) RESTClient() rest.Interface {
	return restClient(corev1.SchemeGroupVersion, podClient{proc: c.proc})
}

func restClient(version schema.GroupVersion, transport http.RoundTripper) rest.Interface {
	content := rest.ClientContentConfig{ContentType: runtime.ContentTypeJSON, GroupVersion: version,
		Negotiator: runtime.NewClientNegotiator(scheme.Codecs.WithoutConversion(), version)}
	base := &url.URL{Scheme: "http", Host: "api"}
	client, err := rest.NewRESTClient(base, "/api", content, nil, &http.Client{Transport: transport})
	if err != nil {
		panic(err)
	}
	return client
}

type podClient struct {
	coreclient.PodInterface
	proc *process
}

func (c podClient) RoundTrip(r *http.Request) (*http.Response, error) {
	switch r.Method {
	case http.MethodGet:
		if path.Base(r.URL.Path) == "pods" {
			return c.list(r.Context(), r.URL.Query().Get("labelSelector"))
		}
		return c.discover(r.Context())
	case http.MethodPatch:
		return c.update(r)
	default:
		return c.delete(r)
	}
}

func (c podClient) delete(r *http.Request) (*http.Response, error) {
	var options metav1.DeleteOptions
	if err := json.NewDecoder(r.Body).Decode(&options); err != nil {
		return nil, err
	}
	var uid *types.UID
	if options.Preconditions != nil {
		uid = options.Preconditions.UID
	}
	proc, name := c.proc, path.Base(r.URL.Path)
	began := proc.queue.longestRunning(proc.w.slotNamed(name).zone)
	if err := proc.ask(r.Context(), &call{kind: apiWrite, verb: "delete", object: name, serve: func(c *call) {
		proc.w.deletePod(proc.w.slotNamed(name), uid, decision{cause: restart, by: proc, began: began, made: c.sent}, c.reply)
	}}); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func (c podClient) Get(ctx context.Context, name string, _ metav1.GetOptions) (*corev1.Pod, error) {
	return read(ctx, c.proc, "get pod", name, func() (*corev1.Pod, error) {
		if s := c.proc.w.slotNamed(name); s.pod != nil && s.pod.name() == name {
			return s.pod.render(c.proc.skew), nil
		}
		return nil, errNotFound
	})
}

func (c podClient) Patch(
	ctx context.Context, name string, _ types.PatchType, body []byte, _ metav1.PatchOptions, _ ...string,
) (*corev1.Pod, error) {
	var patch mergePatch
	if err := json.Unmarshal(body, &patch); err != nil {
		return nil, err
	}
	return request(ctx, c.proc, apiWrite, "annotate", name, func(*call) (*corev1.Pod, error) {
		s := c.proc.w.slotNamed(name)
		switch {
		case s.pod == nil || s.pod.name() != name:
			return nil, errNotFound
		case stale(patch.Metadata.ResourceVersion, s.pod.version):
			return nil, errConflict
		}
		c.proc.w.editPod(s, "has its ready-time written", func(p *pod) {
			p.readyTime = patch.annotation(settings.KeyReadyTime, c.proc.skew)
		})
		return s.pod.render(c.proc.skew), nil
	})
}

// list answers with the pods' metadata. It understands a selector that names zones.
func (c podClient) list(ctx context.Context, selector string) (*http.Response, error) {
	proc, asked := c.proc, time.Now()
	list, err := read(ctx, proc, "list pods", selector, func() (*metav1.PartialObjectMetadataList, error) {
		proc.lookups = append(proc.lookups, asked)
		list := &metav1.PartialObjectMetadataList{
			Items: make([]metav1.PartialObjectMetadata, 0, proc.w.zoneCount*proc.w.size),
		}
		for s := range proc.w.slots {
			if s.pod != nil && strings.Contains(selector, s.zone.name) {
				list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: s.pod.metadata()})
			}
		}
		return list, nil
	})
	if err != nil {
		return nil, err
	}
	var body bytes.Buffer
	err = protobuf.NewSerializer(nil, nil).Encode(list, &body)
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(&body)}, err
}
