package simulation

import (
	"encoding/json"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"

	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/workload/kruise"
)

// kind is the kind of a zone's workload. The model keeps a set for each of them, and this file renders that.
type kind string

const (
	nativeSet  kind = ""
	kruiseSet  kind = "kruise"
	deployment kind = "deployment"
)

var otherKinds = []kind{kruiseSet, deployment}

func (k kind) resource() schema.GroupVersionResource {
	switch k {
	case kruiseSet:
		return schema.GroupVersionResource{Group: "apps.kruise.io", Version: "v1beta1", Resource: "statefulsets"}
	case deployment:
		return appsv1.SchemeGroupVersion.WithResource("deployments")
	default:
		return appsv1.SchemeGroupVersion.WithResource("statefulsets")
	}
}

func (k kind) typeMeta() metav1.TypeMeta {
	meta := metav1.TypeMeta{APIVersion: k.resource().GroupVersion().String(), Kind: "StatefulSet"}
	if k == deployment {
		meta.Kind = "Deployment"
	}
	return meta
}

// numbered reports whether the zone's pods have stable names.
func (z *zone) numbered() bool { return z.kind != deployment }

// id is the name by which the operator knows the zone.
func (z *zone) id() string {
	if z.kind == nativeSet {
		return z.name
	}
	return z.kind.resource().GroupResource().String() + "/" + z.name
}

// rank is the zone's place in the order of those names.
func (w *world) rank(z *zone) (rank int) {
	for _, other := range w.zones[:w.zoneCount] {
		if other.id() < z.id() {
			rank++
		}
	}
	return rank
}

// reservingSet is a StatefulSet with the field that Kruise adds.
type reservingSet struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta        `json:"metadata"`
	Spec            reservingSpec            `json:"spec"`
	Status          appsv1.StatefulSetStatus `json:"status"`
}

type reservingSpec struct {
	appsv1.StatefulSetSpec `json:",inline"`
	ReserveOrdinals        []intstr.IntOrString `json:"reserveOrdinals,omitempty"`
}

// object returns the workload as the operator reads it. Of a Deployment, that is the metadata.
func (s *set) object(skew time.Duration) any {
	sts := s.render(skew)
	if s.zone.numbered() {
		return &reservingSet{sts.TypeMeta, sts.ObjectMeta, reservingSpec{sts.Spec, s.reserved.entries()}, sts.Status}
	}
	return &metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadata"}, ObjectMeta: sts.ObjectMeta,
	}
}

func (s *set) encode(skew time.Duration) []byte {
	raw, err := json.Marshal(s.object(skew))
	must(err)
	return raw
}

func (s *set) scale(skew time.Duration) *autoscalingv1.Scale {
	meta := s.render(skew).ObjectMeta
	return &autoscalingv1.Scale{
		TypeMeta:   metav1.TypeMeta{APIVersion: "autoscaling/v1", Kind: "Scale"},
		ObjectMeta: metav1.ObjectMeta{Name: meta.Name, UID: meta.UID, ResourceVersion: meta.ResourceVersion},
		Spec:       autoscalingv1.ScaleSpec{Replicas: small(s.replicas)},
		Status:     autoscalingv1.ScaleStatus{Replicas: small(s.status.replicas), Selector: "name=" + meta.Name},
	}
}

// convert returns what a watch of the workload's kind puts in the cache.
func (s *set) convert(skew time.Duration) *workload.Workload {
	switch k := s.zone.kind; k {
	case kruiseSet:
		w, _, err := kruise.Decode(namespace, s.encode(skew))
		must(err)
		return w
	case deployment:
		scale := workload.Scale{
			Replicas: s.replicas, StatusReplicas: s.status.replicas, Selector: s.scale(skew).Status.Selector,
		}
		sts := s.render(skew)
		return workload.FromScale(k.resource().GroupResource(), sts.GroupVersionKind(), &sts.ObjectMeta, scale)
	default:
		return workload.FromStatefulSet(s.render(skew))
	}
}
