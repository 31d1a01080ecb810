package approval_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"echelon.dev/echelon/internal/approval"
	"echelon.dev/echelon/internal/rolloutgroup"
	gt "echelon.dev/echelon/test/grouptest"
)

func running(command string) *rolloutgroup.Group {
	return gt.RolloutGroupOf("db", gt.Checks("caughtUp: {exec: {command: [c"+command+"]}}"))
}

func TestOnlyARecordedSpecIsApprovedAndRefusedWritesDoNotPushItOut(t *testing.T) {
	core := fake.NewClientset().CoreV1()
	replica := func(secret string) *approval.Approvals {
		return &approval.Approvals{Core: core, Home: "home", SecretName: secret}
	}
	verify := func(secret string, g *rolloutgroup.Group) error {
		return replica(secret).Verify(t.Context(), gt.Namespace, g.CaughtUp)
	}
	stored := running("")
	require.ErrorContains(t, verify("key", stored), "kubectl annotate")

	require.NoError(t, replica("key").Record(t.Context(), stored, nil))
	for i := range 20 {
		require.NoError(t, replica("key").Record(t.Context(), running(strconv.Itoa(i)), stored))
	}
	require.NoError(t, verify("key", stored))
	require.NoError(t, verify("key", running("19")))
	require.Error(t, verify("key", running("0")), "the list is bounded")
	require.Error(t, verify("key", running("other")))

	require.NoError(t, replica("forged").Record(t.Context(), running("other"), nil))
	require.Error(t, verify("key", running("other")), "a signature with another key proves nothing")

	require.NoError(t, core.Secrets("home").Delete(t.Context(), "key", metav1.DeleteOptions{}))
	require.Error(t, verify("key", stored))
}
