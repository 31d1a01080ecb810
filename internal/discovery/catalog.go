package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/settings"
)

// kind is one served version of a kind.
type kind struct {
	name                string
	resource            schema.GroupVersionResource
	namespaced          bool
	hasScale, hasStatus bool
}

// builtIn reports whether an API group is built into Kubernetes. A CRD's API group must contain a dot, and the built-in
// kinds with /scale are in the groups "" and "apps".
func builtIn(apiGroup string) bool { return !strings.Contains(apiGroup, ".") }

// ResourceFor makes a kind the mapper of a scale client, which then uses the version that the catalog has chosen.
func (k kind) ResourceFor(schema.GroupVersionResource) (schema.GroupVersionResource, error) {
	return k.resource, nil
}

func (k kind) scope(namespace string) string {
	if k.namespaced {
		return namespace
	}
	return ""
}

func (k kind) access(namespace, name string) Access {
	return AccessTo(k.resource.GroupResource(), k.hasStatus, k.scope(namespace), name)
}

// catalog caches the kinds that the API server serves. It is read again when a lookup fails.
type catalog struct {
	client  *discovery.DiscoveryClient
	loading singleflight.Group
	current atomic.Pointer[listing]
}

type listing struct {
	kinds  []kind           // in each group, the preferred version first
	failed map[string]error // by API group
	read   time.Time
}

// minCatalogAge is how old the catalog must be before a failed lookup reads it again. Without it, many references
// with a misspelt kind would each cause a read.
const minCatalogAge = time.Second

func (c *catalog) resolve(ctx context.Context, ref settings.Ref) (kind, error) {
	return c.lookUp(ctx, func(list *listing) (kind, error) { return list.find(ref) })
}

func (c *catalog) lookUp(ctx context.Context, find func(*listing) (kind, error)) (kind, error) {
	if current := c.current.Load(); current != nil {
		if k, err := find(current); err == nil || time.Since(current.read) < minCatalogAge {
			return k, err
		}
	}
	current, err := c.load(ctx)
	if err != nil {
		return kind{}, fmt.Errorf("the API server's kinds cannot be listed: %w", err)
	}
	return find(current)
}

// expire makes the next lookup read the catalog again, unless it was read after that time.
func (c *catalog) expire(before time.Time) {
	if current := c.current.Load(); current != nil && current.read.Before(before) {
		c.current.CompareAndSwap(current, nil)
	}
}

func (c *catalog) load(ctx context.Context) (*listing, error) {
	loaded, err, _ := c.loading.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
		defer cancel()
		began := time.Now()
		groups, lists, err := c.client.ServerGroupsAndResourcesWithContext(ctx)
		partial, ok := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err)
		if err != nil && !ok {
			return nil, err
		}
		current := &listing{kinds: kindsOf(groups, lists), failed: map[string]error{}, read: began}
		if ok {
			for version, cause := range partial.Groups {
				current.failed[version.Group] = cause
			}
		}
		c.current.Store(current)
		return current, nil
	})
	current, _ := loaded.(*listing)
	return current, err
}

func kindsOf(groups []*metav1.APIGroup, lists []*metav1.APIResourceList) (kinds []kind) {
	served := map[string][]metav1.APIResource{}
	for _, list := range lists {
		served[list.GroupVersion] = list.APIResources
	}
	for _, g := range groups {
		for _, version := range g.Versions { // in order of preference
			resources := served[version.GroupVersion]
			has := func(name string) bool {
				return slices.ContainsFunc(resources, func(r metav1.APIResource) bool { return r.Name == name })
			}
			for _, r := range resources {
				if !strings.Contains(r.Name, "/") {
					kinds = append(kinds, kind{
						name:       r.Kind,
						namespaced: r.Namespaced,
						hasScale:   has(r.Name + "/scale"),
						hasStatus:  has(r.Name + "/status"),
						resource:   schema.GroupVersionResource{Group: g.Name, Version: version.Version, Resource: r.Name},
					})
				}
			}
		}
	}
	return kinds
}

func (list *listing) find(ref settings.Ref) (kind, error) {
	named := func(k kind) bool { return k.resource.Group == ref.Group && strings.EqualFold(k.name, ref.Kind) }
	for _, k := range list.kinds {
		if k.hasScale && named(k) {
			return k, nil
		}
	}
	setting := fmt.Sprintf("annotation %s: %q", settings.KeyMirrorKind, ref.Kind)
	switch cause := list.failed[ref.Group]; {
	case cause != nil:
		return kind{}, fmt.Errorf("%s is in %s, which does not answer: %w", setting, describeGroup(ref.Group), cause)
	case slices.ContainsFunc(list.kinds, named):
		return kind{}, fmt.Errorf("%s has no scale subresource; name a kind that has one, or add it to the CRD", setting)
	}
	return kind{}, fmt.Errorf("%s is not a kind in %s; %s", setting, describeGroup(ref.Group), list.suggest(ref))
}

// suggest looks for the kind that was meant, in the named API group first.
func (list *listing) suggest(ref settings.Ref) string {
	var elsewhere string
	for _, k := range list.kinds {
		if !k.hasScale || display.Nearest(ref.Kind, []string{k.name, k.resource.Resource}) == "" {
			continue
		}
		if k.resource.Group == ref.Group {
			return "did you mean " + k.name + "?"
		}
		elsewhere = cmp.Or(elsewhere, fmt.Sprintf("for %s, set the annotation %s to %s",
			k.name, settings.KeyMirrorAPIVersion, k.resource.GroupVersion()))
	}
	return cmp.Or(elsewhere, "install its CRD, or correct this annotation or "+settings.KeyMirrorAPIVersion)
}

func describeGroup(name string) string {
	if name == "" {
		return "the core API group"
	}
	return "API group " + display.Printable(name)
}
