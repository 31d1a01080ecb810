package cli

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

// withRevision serves one ControllerRevision of an owner, and stores no dry run.
func withRevision(api *ct.APIServer, owner gt.ZoneBuilder, data string) http.HandlerFunc {
	revision := appsv1.ControllerRevision{Revision: 1, ObjectMeta: metav1.ObjectMeta{
		Name: gt.Old, OwnerReferences: []metav1.OwnerReference{{UID: owner.Build().UID, Controller: new(true)}},
	}}
	revision.Data.Raw = []byte(data)
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case strings.HasSuffix(r.URL.Path, "/controllerrevisions"):
			_ = json.NewEncoder(w).Encode(appsv1.ControllerRevisionList{Items: []appsv1.ControllerRevision{revision}})
		case r.URL.Query().Has("dryRun"):
			_ = json.NewEncoder(w).Encode(owner.StatefulSet())
		default:
			api.ServeHTTP(w, r)
		}
	}
}

func TestUndoWritesOnlyTheTemplateThatItHasPlannedOn(t *testing.T) {
	const data = `{"spec": {"replicas": 0, "template": {"spec": {"hostname": "restored"}}}}`
	zone := zoneA.Released()
	edited := zone.Edit(func(s *appsv1.StatefulSet) { s.Generation++ })
	for name, tc := range map[string]struct {
		owner gt.ZoneBuilder
		data  string
		// meanwhile is stored just before the first patch that is not a dry run.
		meanwhile []gt.ZoneBuilder
		stderr    string
	}{
		"nothing changes meanwhile":    {zone, data, nil, ""},
		"the status changes":           {zone, data, []gt.ZoneBuilder{zone}, ""},
		"the spec changes":             {zone, data, []gt.ZoneBuilder{edited}, "changed in the meantime"},
		"the StatefulSet is recreated": {zone, data, []gt.ZoneBuilder{zone.Recreated()}, "changed in the meantime"},
		"the revision is another's":    {zoneB, data, nil, "db-a has no revision"},
		"the revision has no template": {zone, `{"spec": {}}`, nil, "holds no pod template"},
	} {
		t.Run(name, func(t *testing.T) {
			api := ct.NewAPIServer(zone)
			api.Before = func(action string) {
				if action == "patch statefulsets" && len(api.Requests(action)) == 0 {
					api.Apply(tc.meanwhile...)
				}
			}
			server := httptest.NewServer(withRevision(api, tc.owner, tc.data))
			defer server.Close()
			code, _, stderr := run(t, "", "--server="+server.URL, "--namespace="+gt.Namespace, "undo", "db")
			require.Contains(t, stderr, tc.stderr)
			require.Equal(t, tc.stderr == "", code == ExitYes, stderr)
			stored := api.Get("statefulsets", "db-a").Object
			hostname, _, _ := unstructured.NestedString(stored, "spec", "template", "spec", "hostname")
			require.Equal(t, code == ExitYes, hostname == "restored")
			replicas, _, _ := unstructured.NestedInt64(stored, "spec", "replicas")
			require.EqualValues(t, 2, replicas)
		})
	}
}
