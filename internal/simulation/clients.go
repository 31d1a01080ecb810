package simulation

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
)

// These are client-go's interfaces, served by the model. Each embeds a nil
// interface, so a method that the operator starts to use panics until it is added here.

type appsClient struct {
	appsclient.AppsV1Interface
	p *process
}

func (c appsClient) StatefulSets(string) appsclient.StatefulSetInterface { return setClient{p: c.p} }

type setClient struct {
	appsclient.StatefulSetInterface
	p *process
}

// List understands a selector of one label.
func (c setClient) List(ctx context.Context, options metav1.ListOptions) (*appsv1.StatefulSetList, error) {
	key, value, _ := strings.Cut(options.LabelSelector, "=")
	return read(ctx, c.p, "list statefulsets", options.LabelSelector, func() (*appsv1.StatefulSetList, error) {
		list := &appsv1.StatefulSetList{Items: make([]appsv1.StatefulSet, 0, len(c.p.w.zones))}
		for _, z := range c.p.w.zones {
			if z.labels[key] == value {
				list.Items = append(list.Items, *z.set.render(c.p.skew))
			}
		}
		return list, nil
	})
}

func (c setClient) Get(ctx context.Context, name string, _ metav1.GetOptions) (*appsv1.StatefulSet, error) {
	return read(ctx, c.p, "get statefulset", name, func() (*appsv1.StatefulSet, error) {
		return new(*c.p.w.zoneNamed(name).set.render(c.p.skew)), nil
	})
}

func (c setClient) UpdateStatus(ctx context.Context, sts *appsv1.StatefulSet, _ metav1.UpdateOptions) (*appsv1.StatefulSet, error) {
	return request(ctx, c.p, apiWrite, "update status", sts.Name, func(*call) (*appsv1.StatefulSet, error) {
		w := c.p.w
		z := w.zoneNamed(sts.Name)
		if stale(sts.ResourceVersion, z.set.version) {
			return nil, errConflict
		}
		current, err := strconv.Atoi(strings.TrimPrefix(sts.Status.CurrentRevision, "rev"))
		if err != nil {
			return nil, err
		}
		w.count(c.p.name, "advances the revision of", z.name)
		w.editSet(z, func(s *set) { s.status.current = revision(current) })
		return z.set.render(c.p.skew), nil
	})
}

// mergePatch is all that the operator patches.
type mergePatch struct {
	Metadata struct {
		ResourceVersion string                `json:"resourceVersion"`
		Annotations     map[string]*time.Time `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Replicas *int `json:"replicas"`
	} `json:"spec"`
}

// annotation is zero for one that is removed.
func (m *mergePatch) annotation(key string, skew time.Duration) time.Time {
	if t := m.Metadata.Annotations[key]; t != nil {
		return t.Add(skew)
	}
	return time.Time{}
}

func (c setClient) Patch(ctx context.Context, name string, _ types.PatchType, body []byte, options metav1.PatchOptions, _ ...string) (*appsv1.StatefulSet, error) {
	var patch mergePatch
	if err := json.Unmarshal(body, &patch); err != nil {
		return nil, err
	}
	p, w := c.p, c.p.w
	if patch.Spec.Replicas == nil {
		return request(ctx, p, apiWrite, "annotate", name, func(*call) (*appsv1.StatefulSet, error) {
			z := w.zoneNamed(name)
			w.count(p.name, "writes last-downscale on", name)
			w.editSet(z, func(s *set) { s.lastDownscale = patch.annotation(group.KeyLastDownscale, p.skew) })
			return z.set.render(p.skew), nil
		})
	}
	verb := "scale"
	if len(options.DryRun) > 0 {
		verb = "try scaling"
	}
	var stored *appsv1.StatefulSet
	if err := p.ask(ctx, &call{kind: apiWrite, verb: verb, object: name, serve: func(c *call) {
		z := w.zoneNamed(name)
		r := &scaleRequest{zone: z, to: *patch.Spec.Replicas, version: patch.Metadata.ResourceVersion, dryRun: len(options.DryRun) > 0,
			manager: options.FieldManager, by: p, sent: c.sent}
		r.reply = func(err error) {
			stored = new(*z.set.render(p.skew))
			stored.Spec.Replicas = new(small(r.to))
			c.reply(err)
		}
		w.scale(r)
	}}); err != nil {
		return nil, err
	}
	return stored, nil
}

type coreClient struct {
	coreclient.CoreV1Interface
	p *process
}

func (c coreClient) Pods(string) coreclient.PodInterface { return podClient{p: c.p} }

var coreContent = rest.ClientContentConfig{ContentType: runtime.ContentTypeJSON, GroupVersion: corev1.SchemeGroupVersion,
	Negotiator: runtime.NewClientNegotiator(scheme.Codecs.WithoutConversion(), corev1.SchemeGroupVersion)}

// RESTClient serves the deletion of pods.
func (c coreClient) RESTClient() rest.Interface {
	client, err := rest.NewRESTClient(&url.URL{Scheme: "http", Host: "api"}, "/api/v1", coreContent, nil, &http.Client{Transport: podClient{p: c.p}})
	if err != nil {
		panic(err)
	}
	return client
}

type podClient struct {
	coreclient.PodInterface
	p *process
}

func (c podClient) RoundTrip(r *http.Request) (*http.Response, error) {
	var options metav1.DeleteOptions
	if err := json.NewDecoder(r.Body).Decode(&options); err != nil {
		return nil, err
	}
	var uid *types.UID
	if options.Preconditions != nil {
		uid = options.Preconditions.UID
	}
	p, name := c.p, path.Base(r.URL.Path)
	began := p.queue.state(p.w.slotNamed(name).zone.key()).began
	if err := p.ask(r.Context(), &call{kind: apiWrite, verb: "delete", object: name, serve: func(c *call) {
		p.w.deletePod(p.w.slotNamed(name), uid, decision{cause: restart, by: p, began: began, made: c.sent}, c.reply)
	}}); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func (c podClient) Get(ctx context.Context, name string, _ metav1.GetOptions) (*corev1.Pod, error) {
	return read(ctx, c.p, "get pod", name, func() (*corev1.Pod, error) {
		if s := c.p.w.slotNamed(name); s.pod != nil {
			return s.pod.render(c.p.skew), nil
		}
		return nil, errNotFound
	})
}

func (c podClient) Patch(ctx context.Context, name string, _ types.PatchType, body []byte, _ metav1.PatchOptions, _ ...string) (*corev1.Pod, error) {
	var patch mergePatch
	if err := json.Unmarshal(body, &patch); err != nil {
		return nil, err
	}
	return request(ctx, c.p, apiWrite, "annotate", name, func(*call) (*corev1.Pod, error) {
		s := c.p.w.slotNamed(name)
		switch {
		case s.pod == nil:
			return nil, errNotFound
		case stale(patch.Metadata.ResourceVersion, s.pod.version):
			return nil, errConflict
		}
		c.p.w.editPod(s, "has its ready-time written", func(p *pod) { p.readyTime = patch.annotation(group.KeyReadyTime, c.p.skew) })
		return s.pod.render(c.p.skew), nil
	})
}

type metadataClient struct {
	metadata.ResourceInterface
	p *process
}

func (c metadataClient) Resource(schema.GroupVersionResource) metadata.Getter { return c }
func (c metadataClient) Namespace(string) metadata.ResourceInterface          { return c }

// List understands a selector that names zones.
func (c metadataClient) List(ctx context.Context, options metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	p, asked := c.p, time.Now()
	return read(ctx, p, "list pods", options.LabelSelector, func() (*metav1.PartialObjectMetadataList, error) {
		p.lookups = append(p.lookups, asked)
		list := &metav1.PartialObjectMetadataList{Items: make([]metav1.PartialObjectMetadata, 0, p.w.zoneCount*p.w.size)}
		for s := range p.w.slots {
			if s.pod != nil && strings.Contains(options.LabelSelector, s.zone.name) {
				list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: s.pod.metadata()})
			}
		}
		return list, nil
	})
}

const trackerName = "zone-tracker"

type configMap struct {
	version int
	data    map[string]string
}

func (m configMap) render(name string, skew time.Duration) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: strconv.Itoa(m.version)}, Data: shiftData(m.data, -skew)}
}

func shiftData(data map[string]string, by time.Duration) map[string]string {
	shifted := maps.Clone(data)
	for key, text := range data {
		shifted[key] = shiftTimes(text, by)
	}
	return shifted
}

type configMapClient struct{ p *process }

func (c configMapClient) Get(ctx context.Context, name string, _ metav1.GetOptions) (*corev1.ConfigMap, error) {
	return read(ctx, c.p, "get configmap", name, func() (*corev1.ConfigMap, error) {
		if stored, exists := c.p.w.configMaps[name]; exists {
			return stored.render(name, c.p.skew), nil
		}
		return nil, errNotFound
	})
}

func (c configMapClient) Create(ctx context.Context, object *corev1.ConfigMap, _ metav1.CreateOptions) (*corev1.ConfigMap, error) {
	return c.store(ctx, object, "0", apierrors.NewAlreadyExists(corev1.Resource("configmaps"), object.Name))
}

func (c configMapClient) Update(ctx context.Context, object *corev1.ConfigMap, _ metav1.UpdateOptions) (*corev1.ConfigMap, error) {
	return c.store(ctx, object, object.ResourceVersion, errConflict)
}

func (c configMapClient) store(ctx context.Context, object *corev1.ConfigMap, version string, conflict error) (*corev1.ConfigMap, error) {
	p, w, name, data := c.p, c.p.w, object.Name, shiftData(object.Data, c.p.skew)
	return request(ctx, p, apiWrite, "store configmap", name, func(*call) (*corev1.ConfigMap, error) {
		if stale(version, w.configMaps[name].version) && w.without != CompareAndSwap {
			w.count(p.name, "meets a conflict on", name)
			return nil, conflict
		}
		w.configMaps[name] = configMap{w.nextVersion(), data}
		w.noteDetail(p.name, "stores", name, data[ledger.DataKey])
		return w.configMaps[name].render(name, p.skew), nil
	})
}
