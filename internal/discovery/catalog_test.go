package discovery

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/settings"
)

func served() *listing {
	var groups []*metav1.APIGroup
	var lists []*metav1.APIResourceList
	// serve adds a version of a kind, which is less preferred than those before it.
	serve := func(version schema.GroupVersion, name string, namespaced bool, subresources ...string) {
		if len(groups) == 0 || groups[len(groups)-1].Name != version.Group {
			groups = append(groups, &metav1.APIGroup{Name: version.Group})
		}
		g, plural := groups[len(groups)-1], strings.ToLower(name)+"s"
		g.Versions = append(g.Versions,
			metav1.GroupVersionForDiscovery{GroupVersion: version.String(), Version: version.Version})
		resources := []metav1.APIResource{{Name: plural, Kind: name, Namespaced: namespaced}}
		for _, subresource := range subresources {
			resources = append(resources, metav1.APIResource{Name: plural + "/" + subresource, Kind: "Scale"})
		}
		lists = append([]*metav1.APIResourceList{{GroupVersion: version.String(), APIResources: resources}}, lists...)
	}
	serve(schema.GroupVersion{Version: "v1"}, "ConfigMap", true)
	serve(schema.GroupVersion{Group: "apps", Version: "v1"}, "Deployment", true, "scale", "status")
	serve(schema.GroupVersion{Group: "example.com", Version: "v3"}, "Fleet", false, "status")
	serve(schema.GroupVersion{Group: "example.com", Version: "v2"}, "Fleet", false, "scale")
	serve(schema.GroupVersion{Group: "example.com", Version: "v1"}, "Fleet", false, "scale", "status")
	return &listing{
		kinds:  kindsOf(groups, lists),
		failed: map[string]error{"metrics.example.com": errors.New("service unavailable")},
	}
}

func TestAKindResolvesToItsMostPreferredVersionWithAScale(t *testing.T) {
	fleet, err := served().find(settings.Ref{Group: "example.com", Kind: "fLEET"})
	require.NoError(t, err)
	require.Equal(t, kind{
		name:     "Fleet",
		hasScale: true,
		resource: schema.GroupVersionResource{Group: "example.com", Version: "v2", Resource: "fleets"},
	}, fleet)
	require.False(t, builtIn(fleet.resource.Group))
	require.Empty(t, fleet.access("prod", "eu").Read.Namespace, "it is cluster-scoped")

	deployment, err := served().find(settings.Ref{Group: "apps", Kind: "Deployment"})
	require.NoError(t, err)
	require.True(t, deployment.hasStatus)
	require.True(t, builtIn(deployment.resource.Group))
	require.Equal(t, "prod", deployment.scope("prod"))
	require.Equal(t, "get on deployments/scale in API group apps",
		deployment.access("prod", "web").Read.String())
	require.Zero(t, deployment.access("prod", "web").Write)
}

func TestTheErrorForAKindThatDoesNotResolveSuggestsAFix(t *testing.T) {
	for ref, want := range map[settings.Ref]string{
		{Group: "apps", Kind: "Deploymnet"}:    "did you mean Deployment?",
		{Group: "example.com", Kind: "fleets"}: "did you mean Fleet?",

		{Kind: "Deployment"}: "is not a kind in the core API group; for Deployment, set the annotation " +
			settings.KeyMirrorAPIVersion + " to apps/v1",

		{Kind: "ConfigMap"}:            "has no scale subresource",
		{Kind: "ConfigMaps"}:           "install its CRD",
		{Group: "apps", Kind: "Scale"}: "install its CRD",

		{Group: "metrics.example.com", Kind: "Pool"}: "API group metrics.example.com, " +
			"which does not answer: service unavailable",
	} {
		_, err := served().find(ref)
		require.ErrorContains(t, err, settings.KeyMirrorKind+`: "`+ref.Kind+`"`)
		require.ErrorContains(t, err, want)
	}
}
