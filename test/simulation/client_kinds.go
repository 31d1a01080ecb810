package simulation

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	discoveryclient "k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/discovery"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/workload/adapters"
)

// addOtherKinds gives a replica the operator's own adapters, on clients that the model serves.
func (proc *process) addOtherKinds(c *cluster.Cluster) {
	dialer := &kube.Dialer{
		Config: &rest.Config{Host: "http://api", QPS: -1}, Client: &http.Client{Transport: kindServer{proc}},
	}
	objects := kube.Dial(dialer, dynamic.NewForConfigAndClient)
	options := discovery.Options{
		Discovery: kube.Dial(dialer, discoveryclient.NewDiscoveryClientForConfigAndClient), Dynamic: objects,
		Metadata: kube.Dial(dialer, metadata.NewForConfigAndClient), Permissions: c.Permissions,
	}
	must(dialer.Err)
	// The kinds never change, so the layer's watch of the CRDs ends at once.
	ended, end := context.WithCancel(context.Background())
	end()
	layer := discovery.New(ended, options)
	layer.Wait()
	for _, k := range otherKinds {
		adapter := adapters.For(layer.Scalable(k.resource().GroupResource().String()), objects)
		must(adapter.Resolve(proc.lifetime))
		c.OtherKinds = append(c.OtherKinds, adapter)
	}
	proc.rereadUnknownCounts(c)
}

// rereadUnknownCounts stands in for the loop that runs beside the watch of such a kind.
func (proc *process) rereadUnknownCounts(c *cluster.Cluster) {
	proc.after(kube.RecheckInterval, func() {
		for _, z := range proc.w.zones {
			if cached := c.Workload(namespace, z.id()); cached != nil && cached.CountErr != nil {
				proc.w.count(proc.name, "has lost the count of", z.name)
				proc.spawn(func() { _, _ = c.GetWorkload(proc.lifetime, namespace, z.id()) })
			}
		}
		proc.rereadUnknownCounts(c)
	})
}

// kindServer serves discovery, and the requests for the kinds other than the native StatefulSet.
type kindServer struct{ proc *process }

func (ks kindServer) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	api, object, namespaced := strings.Cut(r.URL.Path, "/namespaces/"+namespace+"/")
	if !namespaced {
		return asResponse(served(api), nil)
	}
	k := otherKinds[slices.IndexFunc(otherKinds, func(k kind) bool { return api == k.apiPath() })]
	parts := append(strings.Split(object, "/"), "", "")
	name, subresource := parts[1], parts[2]
	if name == "" {
		return asResponse(ks.list(r, k))
	}
	s, err := ks.serve(r, name, subresource)
	switch {
	case err != nil:
		return nil, err
	case subresource == "scale":
		return asResponse(s.scale(ks.proc.skew), nil)
	default:
		return asResponse(s.object(ks.proc.skew), nil)
	}
}

func (k kind) apiPath() string { return "/apis/" + k.resource().GroupVersion().String() }

// served answers discovery, which has no faults.
func served(path string) any {
	groups := &metav1.APIGroupList{}
	for _, k := range otherKinds {
		resource := k.resource()
		if path == k.apiPath() {
			return &metav1.APIResourceList{GroupVersion: k.typeMeta().APIVersion, APIResources: []metav1.APIResource{
				{Name: resource.Resource, Kind: k.typeMeta().Kind, Namespaced: true},
				{Name: resource.Resource + "/scale", Kind: "Scale", Namespaced: true},
			}}
		}
		version := metav1.GroupVersionForDiscovery{GroupVersion: k.typeMeta().APIVersion, Version: resource.Version}
		groups.Groups = append(groups.Groups,
			metav1.APIGroup{Name: resource.Group, Versions: []metav1.GroupVersionForDiscovery{version}})
	}
	if path == "/apis" {
		return groups
	}
	return &metav1.APIVersions{}
}

type objectList struct {
	metav1.TypeMeta `json:",inline"`
	Items           []any `json:"items"`
}

func (ks kindServer) list(r *http.Request, k kind) (*objectList, error) {
	query := r.URL.Query()
	options := metav1.ListOptions{LabelSelector: query.Get("labelSelector"), FieldSelector: query.Get("fieldSelector")}
	verb := "list " + string(k)
	return read(r.Context(), ks.proc, verb, options.LabelSelector+options.FieldSelector, func() (*objectList, error) {
		list := &objectList{TypeMeta: metav1.TypeMeta{APIVersion: k.typeMeta().APIVersion, Kind: "StatefulSetList"}}
		if k == deployment {
			list.TypeMeta = metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadataList"}
		}
		for _, s := range ks.proc.w.setsMatching(k, options) {
			list.Items = append(list.Items, s.object(ks.proc.skew))
		}
		return list, nil
	})
}

func (ks kindServer) serve(r *http.Request, name, subresource string) (*set, error) {
	sets := setClient{proc: ks.proc}
	switch r.Method {
	case http.MethodGet:
		return sets.get(r.Context(), strings.TrimSpace("get workload "+subresource), name)
	case http.MethodPut:
		var sts appsv1.StatefulSet
		must(json.NewDecoder(r.Body).Decode(&sts))
		return sets.updateStatus(r.Context(), &sts)
	default:
		return sets.patch(r, name, subresource == "")
	}
}
