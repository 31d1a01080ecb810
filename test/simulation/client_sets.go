package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"path"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/settings"
)

// The client_ files are client-go's interfaces, served by the model. Each embeds a nil
// interface, so a method that the operator starts to use panics until it is added here.

type appsClient struct {
	appsclient.AppsV1Interface
	proc *process
}

func (c appsClient) StatefulSets(string) appsclient.StatefulSetInterface {
	return setClient{proc: c.proc}
}

type setClient struct {
	appsclient.StatefulSetInterface
	proc *process
}

// setsMatching understands a selector of one label, or of a name.
func (w *world) setsMatching(k kind, options metav1.ListOptions) (sets []*set) {
	key, value, _ := strings.Cut(options.LabelSelector, "=")
	name, byName := strings.CutPrefix(options.FieldSelector, "metadata.name=")
	for _, z := range w.zones {
		matches := (byName && z.name == name) || (!byName && z.set.labels[key] == value)
		if matches && z.kind == k && !z.set.gone {
			sets = append(sets, z.set)
		}
	}
	return sets
}

func (c setClient) List(ctx context.Context, options metav1.ListOptions) (*appsv1.StatefulSetList, error) {
	asked := options.LabelSelector + strings.TrimPrefix(options.FieldSelector, "metadata.name=")
	return read(ctx, c.proc, "list statefulsets", asked, func() (*appsv1.StatefulSetList, error) {
		list := &appsv1.StatefulSetList{Items: make([]appsv1.StatefulSet, 0, len(c.proc.w.zones))}
		for _, s := range c.proc.w.setsMatching(nativeSet, options) {
			if s.zone.site == c.proc.addressee(ctx) {
				list.Items = append(list.Items, *s.render(c.proc.skew))
			}
		}
		return list, nil
	})
}

func (c setClient) Get(ctx context.Context, name string, _ metav1.GetOptions) (*appsv1.StatefulSet, error) {
	s, err := c.get(ctx, "get statefulset", name)
	if err == nil && s.zone.kind != nativeSet {
		err = errNotFound
	}
	return c.asNative(s, err)
}

func (c setClient) asNative(s *set, err error) (*appsv1.StatefulSet, error) {
	if err != nil {
		return nil, err
	}
	return new(*s.render(c.proc.skew)), nil
}

// The methods that return a set serve every kind. They return a copy, which the caller may render.

func (c setClient) get(ctx context.Context, verb, name string) (*set, error) {
	return read(ctx, c.proc, verb, name, func() (*set, error) {
		if s := c.proc.w.zoneNamed(name).set; !s.gone {
			return new(*s), nil
		}
		return nil, errNotFound
	})
}

func (c setClient) UpdateStatus(
	ctx context.Context, sts *appsv1.StatefulSet, _ metav1.UpdateOptions,
) (*appsv1.StatefulSet, error) {
	return c.asNative(c.updateStatus(ctx, sts))
}

func (c setClient) updateStatus(ctx context.Context, sts *appsv1.StatefulSet) (*set, error) {
	return request(ctx, c.proc, apiWrite, "update status", sts.Name, func(*call) (*set, error) {
		w := c.proc.w
		z := w.zoneNamed(sts.Name)
		if err := z.set.refuses(sts.ResourceVersion); err != nil {
			return nil, err
		}
		w.count(c.proc.name, "advances the revision of", z.name)
		w.editSet(z, func(s *set) { s.status.current = parseRevision(sts.Status.CurrentRevision) })
		return new(*z.set), nil
	})
}

// mergePatch is all that the operator patches.
type mergePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Replicas        *int            `json:"replicas"`
		ReserveOrdinals json.RawMessage `json:"reserveOrdinals"`
	} `json:"spec"`
}

// annotation returns the time in an annotation, or zero if the patch removes it.
func (m *mergePatch) annotation(key string, skew time.Duration) time.Time {
	if text := m.Metadata.Annotations[key]; text != nil {
		t, _ := time.Parse(time.RFC3339, *text)
		return t.Add(skew)
	}
	return time.Time{}
}

// refuses returns the error of a write with that precondition, if it fails.
func (s *set) refuses(version string) error {
	switch {
	case s.gone:
		return errNotFound
	case stale(version, s.version):
		return errConflict
	}
	return nil
}

// RESTClient serves the patches of StatefulSets, and the requests in JSON of a recreation.
func (c appsClient) RESTClient() rest.Interface {
	return restClient(appsv1.SchemeGroupVersion, setClient{proc: c.proc})
}

func (c setClient) RoundTrip(r *http.Request) (*http.Response, error) {
	switch r.Method {
	case http.MethodGet:
		return c.export(r)
	case http.MethodPost:
		return c.create(r)
	}
	sts, err := c.asNative(c.patch(r, path.Base(r.URL.Path), c.proc.w.rolloutGroup))
	if err != nil {
		return nil, err
	}
	var body bytes.Buffer
	err = setEncoder.Encode(sts, &body)
	return &http.Response{StatusCode: http.StatusOK, Header: protobufReply, Body: io.NopCloser(&body)}, err
}

var (
	protobufReply = http.Header{"Content-Type": {runtime.ContentTypeProtobuf}}
	setEncoder    = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
)

// patch has the webhook see a write of the replicas either on the object or on its /scale.
func (c setClient) patch(r *http.Request, name string, onObject bool) (*set, error) {
	var patch mergePatch
	if err := json.NewDecoder(r.Body).Decode(&patch); err != nil {
		return nil, err
	}
	proc, w, query := c.proc, c.proc.w, r.URL.Query()
	if patch.Spec.Replicas == nil {
		return request(r.Context(), proc, apiWrite, "annotate", name, func(*call) (*set, error) {
			z := w.zoneNamed(name)
			if err := z.set.refuses(patch.Metadata.ResourceVersion); err != nil {
				return nil, err
			}
			w.annotateSet(z, &patch, proc)
			return new(*z.set), nil
		})
	}
	verb := "scale"
	if query.Has("dryRun") {
		verb = "try scaling"
	}
	var stored set
	if err := proc.ask(r.Context(), &call{kind: apiWrite, verb: verb, object: name, serve: func(c *call) {
		z := w.zoneNamed(name)
		write := &scaleRequest{
			zone: z, to: *patch.Spec.Replicas, version: patch.Metadata.ResourceVersion, dryRun: query.Has("dryRun"),
			manager: query.Get("fieldManager"), by: proc, sent: c.sent, onObject: onObject,
		}
		if entries := patch.Spec.ReserveOrdinals; entries != nil {
			write.reserved = new(parseOrdinals(string(entries)))
		}
		write.reply = func(err error) {
			stored = *z.set
			stored.ordinals, stored.rendered = write.next(), nil
			c.reply(err)
		}
		w.scale(write)
	}}); err != nil {
		return nil, err
	}
	return &stored, nil
}

func (w *world) annotateSet(z *zone, patch *mergePatch, by *process) {
	annotations := patch.Metadata.Annotations
	if desired, written := annotations[settings.KeyDesired]; written {
		w.count(by.name, "writes desired-replicas on", z.name+" as '"+ptr.Deref(desired, "")+"'")
		w.editSet(z, func(s *set) { s.desired = ptr.Deref(desired, "") })
	} else if desired, written := annotations[settings.KeyDesiredReserved]; written {
		w.count(by.name, "removes desired-reserve-ordinals from", z.name)
		w.checkReserved(z)
		w.editSet(z, func(s *set) { s.desiredReserved = ptr.Deref(desired, "") })
	} else if marker := annotations[settings.KeyMarker]; marker != nil {
		w.noteDetail(by.name, "marks", z.name, *marker)
		w.editSet(z, func(s *set) { s.marker = *marker })
	} else {
		w.count(by.name, "writes last-downscale on", z.name)
		w.editSet(z, func(s *set) { s.lastDownscale = patch.annotation(settings.KeyLastDownscale, by.skew) })
	}
}
