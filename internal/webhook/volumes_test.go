package webhook

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestALargerClaimTemplateBecomesTheAnnotation(t *testing.T) {
	growing := plain.Annotate(settings.KeyGrowVolumes, "true")
	sized := func(z gt.ZoneBuilder, data string) gt.ZoneBuilder {
		return z.Template("wal", "1Gi").Template("data", data)
	}
	asking := func(sizes string) gt.ZoneBuilder {
		return sized(growing.Annotate(settings.KeyVolumeSize, sizes), "3Gi")
	}
	const kept = `^patched .*Templates/1/spec/resources/requests/storage","value":"2Gi".*volume-size","value":`
	for name, tc := range map[string]struct {
		next gt.ZoneBuilder
		want string
	}{
		"a larger size is recorded":           {sized(growing, "3Gi"), kept + `"data=3Gi".*Echelon keeps the claim`},
		"the sizes of other templates stay":   {asking("wal=5Gi"), kept + `"wal=5Gi,data=3Gi"`},
		"an earlier size is replaced":         {asking("data=1Pi"), kept + `"data=3Gi"`},
		"a malformed annotation is not lost":  {asking("wal=5GB"), "^denied .*its new size cannot be recorded"},
		"a smaller size is refused":           {sized(growing, "2G"), "^denied .*has 2Gi, and a volume cannot shrink to 2G;"},
		"the same size is left alone":         {sized(growing, "2048Mi"), allowed},
		"a zone has to opt in":                {sized(plain, "3Gi"), allowed},
		"another template is not for Echelon": {sized(growing, "3Gi").Template("log", "1Gi"), allowed},
	} {
		for _, route := range []string{"grow-volumes", "prepare-downscale"} {
			request := change(t, "a", sized(plain, "2Gi").StatefulSet(), tc.next.StatefulSet())
			require.Regexp(t, tc.want, newFixture(gt.Given{plain}).ask(t, route, request), "%s at %s", name, route)
		}
	}
}

type oneCopy struct {
	stored *workload.Copy
	err    error
}

func (c oneCopy) Read(context.Context, string, string) (*workload.Copy, error) {
	return c.stored, c.err
}

func TestNoDeleteAdmitsOnlyTheOrphaningDeleteOfACopiedVersion(t *testing.T) {
	set := plain.Label(settings.KeyNoDelete, "true").StatefulSet()
	signed := oneCopy{stored: &workload.Copy{UID: set.UID, ResourceVersion: "7"}}
	of := func(uid types.UID, version string) *metav1.Preconditions {
		return &metav1.Preconditions{UID: &uid, ResourceVersion: &version}
	}
	const orphan, denied = metav1.DeletePropagationOrphan, "^denied 403"
	for name, tc := range map[string]struct {
		copies        oneCopy
		policy        metav1.DeletionPropagation
		preconditions *metav1.Preconditions
		want          string
	}{
		"the step of a recreation": {signed, orphan, of(set.UID, "7"), allowed},
		"a cascading delete":       {signed, metav1.DeletePropagationBackground, of(set.UID, "7"), denied},
		"no preconditions":         {signed, orphan, nil, denied},
		"another version":          {signed, orphan, of(set.UID, "8"), denied},
		"another object":           {signed, orphan, of("other", "7"), denied},
		"no copy":                  {oneCopy{}, orphan, of(set.UID, "7"), denied},
		"a forged copy":            {oneCopy{err: workload.ErrForged}, orphan, of(set.UID, "7"), denied},
	} {
		fx, request := newFixture(nil), change(t, "a", set, nil)
		fx.Copies = tc.copies
		request.Operation = "DELETE"
		request.Options = raw(t, metav1.DeleteOptions{PropagationPolicy: &tc.policy, Preconditions: tc.preconditions})
		require.Regexp(t, tc.want, fx.ask(t, "no-delete", request), name)
	}
}
