package lint

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	exactjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/workload/statefulset"
	"echelon.dev/echelon/internal/zpdb"
)

// unmarshal matches keys case-sensitively, as the API server does.
var unmarshal = exactjson.Unmarshal

// located is an object with its origin.
type located[T any] struct {
	Origin
	object T
}

// named holds the objects of one kind by name. As with kubectl apply, the last object of a name wins.
type named[T any] map[string]located[T]

func (n named[T]) names() []string { return slices.Sorted(maps.Keys(n)) }

func (n named[T]) sorted() (all []located[T]) {
	for _, name := range n.names() {
		all = append(all, n[name])
	}
	return all
}

// inventory holds the objects that the checks look at.
type inventory struct {
	namespaces  map[string]*namespace
	definitions named[definition]
	// roles and bindings are keyed by namespace/name, and include ClusterRoles and ClusterRoleBindings.
	roles    named[rbacv1.ClusterRole]
	bindings named[rbacv1.RoleBinding]
	// webhooks holds the webhook configurations by kind/name.
	webhooks named[webhookConfiguration]
	// namespaceObjects holds the Namespaces among the manifests.
	namespaceObjects named[metav1.PartialObjectMetadata]
	storageClasses   named[storagev1.StorageClass]
	// present holds every object of any kind.
	present map[identity]Origin
}

type identity struct {
	namespace    string
	settings.Ref // canonical
}

type namespace struct {
	name        string
	sets        named[statefulSet] // of any kind, by the zone's name
	services    named[corev1.Service]
	deployments named[appManifest]
	templates   named[replicaTemplate]
	budgets     named[json.RawMessage]
	pdbs        named[policyv1.PodDisruptionBudget]
	autoscalers named[autoscaler] // by kind/name
	// everySet also holds the StatefulSets that a later one of the same name replaces.
	everySet      []located[statefulSet]
	rolloutGroups named[*rolloutgroup.Group]
	// otherObjects holds the objects that may turn out to be zones of other kinds.
	otherObjects []located[*unstructured.Unstructured]
	// configMaps holds those among the manifests that are named like a ledger.
	configMaps named[corev1.ConfigMap]
	// guarded holds the objects that rely on each guard.
	guarded map[guard][]Origin
	// unlisted holds the kinds that could not be read.
	unlisted map[string]bool
	// peers is what is known of the other clusters.
	peers *Peers
}

func (n *namespace) hasSet(match func(statefulSet) bool) bool {
	return slices.ContainsFunc(n.sets.sorted(), func(set located[statefulSet]) bool { return match(set.object) })
}

// appManifest holds the fields that lint reads from a StatefulSet or a Deployment.
type appManifest struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas *int32                 `json:"replicas"`
		Selector *metav1.LabelSelector  `json:"selector"`
		Template corev1.PodTemplateSpec `json:"template"`

		ClaimTemplates []corev1.PersistentVolumeClaim `json:"volumeClaimTemplates"`
		ClaimRetention struct {
			WhenScaled string `json:"whenScaled"`
		} `json:"persistentVolumeClaimRetentionPolicy"`
	} `json:"spec"`
}

// statefulSet holds both the manifest of a zone and the operator's model of it. The zone may be of another kind.
type statefulSet struct {
	*workload.Workload
	raw appManifest
	// rolloutGroup is nil unless the StatefulSet's group has one.
	rolloutGroup *rolloutgroup.Group
}

type replicaTemplate struct {
	Spec struct {
		LabelSelector string `json:"labelSelector"`
	} `json:"spec"`
}

// autoscaler is an HPA of any version, or a KEDA ScaledObject.
type autoscaler struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Target   autoscalingv1.CrossVersionObjectReference `json:"scaleTargetRef"`
		Advanced struct {
			HPA struct {
				Name string `json:"name"`
			} `json:"horizontalPodAutoscalerConfig"`
		} `json:"advanced"`
	} `json:"spec"`
}

// definition is a CustomResourceDefinition.
type definition struct {
	Spec struct {
		Group string `json:"group"`
		Names struct {
			Kind   string `json:"kind"`
			Plural string `json:"plural"`
		} `json:"names"`
		Scope    string `json:"scope"`
		Versions []struct {
			Storage      bool         `json:"storage"`
			Subresources subresources `json:"subresources"`
		} `json:"versions"`
	} `json:"spec"`
}

type subresources struct {
	Status *struct{} `json:"status"`
	Scale  *struct {
		LabelSelectorPath string `json:"labelSelectorPath"`
	} `json:"scale"`
}

// The checks read the contents of these kinds. Of any other kind, they know only the names.
var (
	kindSet          = schema.GroupKind{Group: workload.StatefulSets.Group, Kind: "StatefulSet"}
	kindDeployment   = schema.GroupKind{Group: workload.StatefulSets.Group, Kind: "Deployment"}
	kindService      = schema.GroupKind{Kind: "Service"}
	kindConfigMap    = schema.GroupKind{Kind: "ConfigMap"}
	kindClaim        = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	kindNamespace    = schema.GroupKind{Kind: "Namespace"}
	kindTemplate     = schema.GroupKind{Group: zpdb.Resource.Group, Kind: "ReplicaTemplate"}
	kindBudget       = schema.GroupKind{Group: zpdb.Resource.Group, Kind: zpdb.Kind}
	kindRolloutGroup = schema.GroupKind{Group: rolloutgroup.Resource.Group, Kind: rolloutgroup.Kind}
	kindPDB          = schema.GroupKind{Group: policyv1.GroupName, Kind: "PodDisruptionBudget"}
	kindHPA          = schema.GroupKind{Group: autoscalingv1.GroupName, Kind: "HorizontalPodAutoscaler"}
	kindScaledObject = schema.GroupKind{Group: "keda.sh", Kind: "ScaledObject"}
	kindValidating   = schema.GroupKind{Group: admissionv1.GroupName, Kind: "ValidatingWebhookConfiguration"}
	kindMutating     = schema.GroupKind{Group: admissionv1.GroupName, Kind: "MutatingWebhookConfiguration"}
	kindDefinition   = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
)

// The names of Echelon's CRDs.
var (
	budgetResource       = zpdb.Resource.GroupResource().String()
	rolloutGroupResource = rolloutgroup.Resource.GroupResource().String()
)

func isKind(ref settings.Ref, kind schema.GroupKind) bool {
	return ref.Canonical() == settings.Ref{Group: kind.Group, Kind: kind.Kind, Name: ref.Name}.Canonical()
}

func (inv *inventory) names() []string { return slices.Sorted(maps.Keys(inv.namespaces)) }

func (inv *inventory) namespace(name string) *namespace {
	if inv.namespaces == nil {
		inv.namespaces, inv.present = map[string]*namespace{}, map[identity]Origin{}
	}
	if inv.namespaces[name] == nil {
		inv.namespaces[name] = &namespace{name: name, guarded: map[guard][]Origin{}, unlisted: map[string]bool{}}
	}
	return inv.namespaces[name]
}

func (l *Linter) add(object *unstructured.Unstructured, origin Origin) {
	l.objects++
	kind := object.GroupVersionKind().GroupKind()
	origin.Namespace = cmp.Or(object.GetNamespace(), l.Namespace)
	origin.Kind, origin.Name = object.GetKind(), object.GetName()
	if object.GetAPIVersion() == "" || kind.Kind == "" {
		l.report(Error, CheckInput, origin, "apiVersion is missing or malformed; write group/version, such as apps/v1")
		return
	}
	n := l.namespace(origin.Namespace)
	l.quoteMetadata(object, origin, "metadata")
	l.checkKind(object.GroupVersionKind(), origin)
	n.recordGuards(object, origin)
	if kind != kindSet {
		l.checkGuards(object, origin)
	}
	if mayBeWorkload(kind) && origin.Name != "" {
		object.SetNamespace(origin.Namespace)
		n.otherObjects = append(n.otherObjects, located[*unstructured.Unstructured]{origin, object})
	}
	switch kind {
	case kindSet:
		l.addSet(n, object, origin)
	case kindDeployment:
		if _, ok := l.decodeApp(object, origin); ok {
			decodeAndPut(l, &n.deployments, origin.Name, object, origin)
		}
	case kindService:
		decodeAndPut(l, &n.services, origin.Name, object, origin)
	case kindConfigMap:
		if strings.HasPrefix(origin.Name, "echelon-") {
			decodeAndPut(l, &n.configMaps, origin.Name, object, origin)
		}
	case kindTemplate:
		decodeAndPut(l, &n.templates, origin.Name, object, origin)
	case kindBudget:
		decodeAndPut(l, &n.budgets, origin.Name, object, origin)
	case kindRolloutGroup:
		l.addRolloutGroup(n, object, origin)
	case kindPDB:
		decodeAndPut(l, &n.pdbs, origin.Name, object, origin)
	case kindHPA, kindScaledObject:
		decodeAndPut(l, &n.autoscalers, origin.Object(), object, origin)
	case kindDefinition:
		decodeAndPut(l, &l.definitions, origin.Name, object, origin)
	case kindValidating, kindMutating:
		decodeAndPut(l, &l.webhooks, origin.Object(), object, origin)
	case kindStorageClass:
		decodeAndPut(l, &l.storageClasses, origin.Name, object, origin)
	case kindNamespace:
		// A duplicate gets no warning, since each application in a namespace may include the Namespace.
		delete(l.namespaceObjects, origin.Name)
		decodeAndPut(l, &l.namespaceObjects, origin.Name, object, origin)
	default:
		l.addRBAC(kind, object, origin)
	}
	ref := settings.Ref{Group: kind.Group, Kind: kind.Kind, Name: origin.Name}
	l.present[identity{origin.Namespace, ref.Canonical()}] = origin
}

func (l *Linter) addSet(n *namespace, object *unstructured.Unstructured, origin Origin) {
	l.quoteMetadata(object, origin, "spec", "template", "metadata")
	object.SetNamespace(origin.Namespace)
	var raw appManifest
	if typed, ok := l.decodeApp(object, origin); ok && l.decodeInto(&raw, object, origin) {
		l.addZone(n, located[statefulSet]{origin, statefulSet{Workload: statefulset.Adapter{}.Trim(typed), raw: raw}})
	}
}

// decodeApp decodes a StatefulSet or a Deployment into its API type, which checks the types of all its fields.
func (l *Linter) decodeApp(object *unstructured.Unstructured, origin Origin) (runtime.Object, bool) {
	typed, _ := scheme.Scheme.New(object.GroupVersionKind().GroupKind().WithVersion("v1")) // It has both kinds.
	return typed, l.decodeInto(typed, object, origin)
}

func decodeAndPut[T any](l *Linter, all *named[T], key string, object *unstructured.Unstructured, origin Origin) {
	if found := (located[T]{Origin: origin}); l.decodeInto(&found.object, object, origin) {
		put(l, all, key, found)
	}
}

func put[T any](l *Linter, all *named[T], key string, object located[T]) {
	if *all == nil {
		*all = named[T]{}
	}
	if earlier, twice := (*all)[key]; twice {
		l.report(Warning, CheckInput, object.Origin, "replaces the one at %s; lint what belongs to different clusters apart",
			earlier.Place())
	}
	(*all)[key] = object
}

// decodeInto reports why an object cannot be decoded, and then returns false.
func (l *Linter) decodeInto(typed any, object *unstructured.Unstructured, origin Origin) bool {
	text, err := object.MarshalJSON()
	if err == nil {
		err = unmarshal(text, typed)
	}
	switch mismatch, mistyped := errors.AsType[*json.UnmarshalTypeError](err); {
	case mistyped:
		l.report(Error, CheckInput, origin, "%s has to be %s, and not: %s",
			mismatch.Field, cmp.Or(typeNames[mismatch.Type.Kind()], "a mapping"), display.Truncate(mismatch.Value))
	case err != nil:
		l.report(Error, CheckInput, origin, "cannot be decoded: %s", display.Truncate(err.Error()))
	case origin.Name == "":
		l.report(Error, CheckInput, origin, "metadata.name is missing")
	}
	return err == nil && origin.Name != ""
}

const wholeNumber = "a whole number without quotes"

var typeNames = map[reflect.Kind]string{
	reflect.String: "text in quotes",
	reflect.Bool:   "true or false",
	reflect.Int:    wholeNumber,
	reflect.Int32:  wholeNumber,
	reflect.Int64:  wholeNumber,
	reflect.Slice:  "a list",
}

// quoteMetadata reports the labels and annotations whose values are not strings, and converts those values so that the
// other checks can continue.
func (l *Linter) quoteMetadata(object *unstructured.Unstructured, origin Origin, metadata ...string) {
	for _, place := range []string{"label", "annotation"} {
		field, _, _ := unstructured.NestedFieldNoCopy(object.Object, append(metadata, place+"s")...)
		values, _ := field.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if _, isText := values[key].(string); !isText && values[key] != nil {
				text, _ := json.Marshal(values[key])
				values[key] = string(text)
				l.report(Error, CheckInput, origin,
					"%s %s: %s is not text, so the API server refuses the object; put the value in quotes",
					place, display.Truncate(key), display.Truncate(string(text)))
			}
		}
	}
}
