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

// List understands a selector of one label, or of a name.
func (c setClient) List(ctx context.Context, options metav1.ListOptions) (*appsv1.StatefulSetList, error) {
	key, value, _ := strings.Cut(options.LabelSelector, "=")
	name, byName := strings.CutPrefix(options.FieldSelector, "metadata.name=")
	return read(ctx, c.proc, "list statefulsets", options.LabelSelector+name, func() (*appsv1.StatefulSetList, error) {
		list := &appsv1.StatefulSetList{Items: make([]appsv1.StatefulSet, 0, len(c.proc.w.zones))}
		for _, z := range c.proc.w.zones {
			if matches := (byName && z.name == name) || (!byName && z.set.labels[key] == value); matches && !z.set.gone {
				list.Items = append(list.Items, *z.set.render(c.proc.skew))
			}
		}
		return list, nil
	})
}

func (c setClient) Get(ctx context.Context, name string, _ metav1.GetOptions) (*appsv1.StatefulSet, error) {
	return read(ctx, c.proc, "get statefulset", name, func() (*appsv1.StatefulSet, error) {
		if s := c.proc.w.zoneNamed(name).set; !s.gone {
			return new(*s.render(c.proc.skew)), nil
		}
		return nil, errNotFound
	})
}

func (c setClient) UpdateStatus(
	ctx context.Context, sts *appsv1.StatefulSet, _ metav1.UpdateOptions,
) (*appsv1.StatefulSet, error) {
	return request(ctx, c.proc, apiWrite, "update status", sts.Name, func(*call) (*appsv1.StatefulSet, error) {
		w := c.proc.w
		z := w.zoneNamed(sts.Name)
		if err := z.set.refuses(sts.ResourceVersion); err != nil {
			return nil, err
		}
		w.count(c.proc.name, "advances the revision of", z.name)
		w.editSet(z, func(s *set) { s.status.current = parseRevision(sts.Status.CurrentRevision) })
		return z.set.render(c.proc.skew), nil
	})
}

// mergePatch is all that the operator patches.
type mergePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Replicas *int `json:"replicas"`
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

// RESTClient serves the patches of StatefulSets.
func (c appsClient) RESTClient() rest.Interface {
	return restClient(appsv1.SchemeGroupVersion, setClient{proc: c.proc})
}

func (c setClient) RoundTrip(r *http.Request) (*http.Response, error) {
	var patch mergePatch
	if err := json.NewDecoder(r.Body).Decode(&patch); err != nil {
		return nil, err
	}
	query := r.URL.Query()
	options := metav1.PatchOptions{FieldManager: query.Get("fieldManager"), DryRun: query["dryRun"]}
	sts, err := c.patch(r.Context(), path.Base(r.URL.Path), patch, options)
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

func (c setClient) patch(
	ctx context.Context, name string, patch mergePatch, options metav1.PatchOptions,
) (*appsv1.StatefulSet, error) {
	proc, w := c.proc, c.proc.w
	if patch.Spec.Replicas == nil {
		return request(ctx, proc, apiWrite, "annotate", name, func(*call) (*appsv1.StatefulSet, error) {
			z := w.zoneNamed(name)
			if err := z.set.refuses(patch.Metadata.ResourceVersion); err != nil {
				return nil, err
			}
			if desired, written := patch.Metadata.Annotations[settings.KeyDesired]; written {
				w.count(proc.name, "writes desired-replicas on", name+" as '"+ptr.Deref(desired, "")+"'")
				w.editSet(z, func(s *set) { s.desired = ptr.Deref(desired, "") })
			} else if marker := patch.Metadata.Annotations[settings.KeyMarker]; marker != nil {
				w.noteDetail(proc.name, "marks", name, *marker)
				w.editSet(z, func(s *set) { s.marker = *marker })
			} else {
				w.count(proc.name, "writes last-downscale on", name)
				w.editSet(z, func(s *set) { s.lastDownscale = patch.annotation(settings.KeyLastDownscale, proc.skew) })
			}
			return z.set.render(proc.skew), nil
		})
	}
	verb := "scale"
	if len(options.DryRun) > 0 {
		verb = "try scaling"
	}
	var stored *appsv1.StatefulSet
	if err := proc.ask(ctx, &call{kind: apiWrite, verb: verb, object: name, serve: func(c *call) {
		z := w.zoneNamed(name)
		r := &scaleRequest{
			zone: z, to: *patch.Spec.Replicas, version: patch.Metadata.ResourceVersion,
			dryRun:  len(options.DryRun) > 0,
			manager: options.FieldManager, by: proc, sent: c.sent, onObject: w.rolloutGroup,
		}
		r.reply = func(err error) {
			stored = new(*z.set.render(proc.skew))
			stored.Spec.Replicas = new(small(r.to))
			c.reply(err)
		}
		w.scale(r)
	}}); err != nil {
		return nil, err
	}
	return stored, nil
}
