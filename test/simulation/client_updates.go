package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/settings"
)

// The requests that only an update in place makes.

var errQuota = apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, "", errors.New("exceeded quota"))

func (c appsClient) ControllerRevisions(string) appsclient.ControllerRevisionInterface {
	return revisionClient{proc: c.proc}
}

type revisionClient struct {
	appsclient.ControllerRevisionInterface
	proc *process
}

func (c revisionClient) Get(ctx context.Context, name string, _ metav1.GetOptions) (*appsv1.ControllerRevision, error) {
	w, r := c.proc.w, parseRevision(name)
	return read(ctx, c.proc, "get revision", name, func() (*appsv1.ControllerRevision, error) {
		if w.lacks == firstRevision && r == 1 && w.zones[0].set.template != 1 {
			return nil, errNotFound
		}
		raw, err := json.Marshal(map[string]any{"spec": map[string]any{"template": w.templates[r].render(w.zones[0])}})
		return &appsv1.ControllerRevision{Data: runtime.RawExtension{Raw: raw}}, err
	})
}

type accessClient struct {
	authorizationclient.SelfSubjectAccessReviewInterface
	proc *process
}

func (c accessClient) Create(
	ctx context.Context, review *authorizationv1.SelfSubjectAccessReview, _ metav1.CreateOptions,
) (*authorizationv1.SelfSubjectAccessReview, error) {
	w, asked := c.proc.w, review.Spec.ResourceAttributes
	resource := path.Join(asked.Resource, asked.Subresource)
	return read(ctx, c.proc, "review access", resource, func() (*authorizationv1.SelfSubjectAccessReview, error) {
		answer := &authorizationv1.SelfSubjectAccessReview{}
		answer.Status.Allowed = w.lacks != prerequisite(resource) || !w.faulty()
		if !answer.Status.Allowed {
			w.count(c.proc.name, "lacks a permission on", resource)
		}
		return answer, nil
	})
}

// discover serves /api/v1.
func (c podClient) discover(ctx context.Context) (*http.Response, error) {
	return asResponse(read(ctx, c.proc, "discover", "v1", func() (*metav1.APIResourceList, error) {
		list := &metav1.APIResourceList{APIResources: []metav1.APIResource{{Name: "pods"}}}
		if c.proc.w.lacks != resizeSubresource {
			list.APIResources = append(list.APIResources, metav1.APIResource{Name: "pods/resize"})
		}
		return list, nil
	}))
}

func asResponse[T any](object T, err error) (*http.Response, error) {
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(object)
	header := http.Header{"Content-Type": {runtime.ContentTypeJSON}}
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(bytes.NewReader(body))}, err
}

// podPatch is a strategic merge patch of a pod, or of its subresource resize.
type podPatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Labels          map[string]string  `json:"labels"`
		Annotations     map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec   corev1.PodSpec `json:"spec"`
	resize bool
}

func (c podClient) update(r *http.Request) (*http.Response, error) {
	var patch podPatch
	if err := json.NewDecoder(r.Body).Decode(&patch); err != nil {
		return nil, err
	}
	var podPath string
	podPath, patch.resize = strings.CutSuffix(r.URL.Path, "/resize")
	proc, s, verb := c.proc, c.proc.w.slotNamed(path.Base(podPath)), "patch"
	if patch.resize {
		verb = "resize"
	}
	began := proc.queue.longestRunning(s.zone)
	return asResponse(request(r.Context(), proc, apiWrite, verb, s.name, func(c *call) (*corev1.Pod, error) {
		if err := proc.w.patchPod(s, &patch, decision{cause: restart, by: proc, began: began, made: c.sent}); err != nil {
			return nil, err
		}
		return s.pod.render(proc.skew), nil
	}))
}

func (w *world) patchPod(s *slot, patch *podPatch, d decision) error {
	switch {
	case s.pod == nil:
		return errNotFound
	case stale(patch.Metadata.ResourceVersion, s.pod.version) && w.without != PodPrecondition:
		w.count(d.by.name, "fails a version precondition on", s.name)
		return errConflict
	case patch.resize && w.chance(w.resizeTrouble/5):
		w.count(d.by.name, "is refused the resize of", s.name)
		return errQuota
	}
	next := *s.pod
	patch.applyTo(&next, d.by)
	if next == *s.pod {
		return nil
	}
	what := "writes the record of an update on"
	switch {
	case patch.resize:
		what = "resizes"
	case next.spec != s.pod.spec:
		what = "changes an image of"
	case next.record == "":
		what = "ends the update of"
	}
	w.tally[what]++
	w.noteDetail(d.by.name, what, s.name, next.record)
	w.checkPatch(s, &next, d)
	if next.spec != s.pod.spec {
		next.generation++
		w.wakeKubelet(s)
	}
	w.putPod(s, "is patched", &next)
	w.maybeInterfere()
	return nil
}

// applyTo takes resources only through the subresource, and nothing else through that, as the API server does.
func (patch *podPatch) applyTo(p *pod, by *process) {
	for _, change := range slices.Concat(patch.Spec.Containers, patch.Spec.InitContainers) {
		c := &p.spec.containers[slices.Index(containerNames[:], change.Name)]
		cpu, memory := change.Resources.Requests.Cpu(), change.Resources.Limits.Memory()
		if patch.resize != (change.Image == "") || patch.resize == (cpu.IsZero() && memory.IsZero()) {
			panic("the API server would refuse this change of container " + change.Name)
		}
		if change.Image != "" {
			c.image = parseRevision(strings.TrimPrefix(change.Image, imagePrefix))
		}
		if !cpu.IsZero() {
			c.cpu = int(cpu.MilliValue())
		}
		if !memory.IsZero() {
			c.memory = int(memory.Value() / mebibyte)
		}
	}
	if patch.resize {
		return
	}
	if record, written := patch.Metadata.Annotations[settings.KeyUpdate]; written {
		p.record = shiftTimes(by.w.weakenRecord(ptr.Deref(record, "")), by.skew)
	}
	if label, written := patch.Metadata.Labels[appsv1.StatefulSetRevisionLabel]; written {
		p.revision = parseRevision(label)
	}
}
