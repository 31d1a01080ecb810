package simulation

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"

	"echelon.dev/echelon/internal/group"
)

// The client_ files are client-go's interfaces, served by the model. Each embeds a nil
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
