package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ct "echelon.dev/echelon/test/clustertest"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestStatusShowsARefusedWriteOnlyWhileItsEventIsCurrent(t *testing.T) {
	const cause = "the ledger, ConfigMap echelon-db, cannot be created: exceeded quota"
	for name, tc := range map[string]struct {
		message string
		age     time.Duration
		shown   bool
	}{
		"current":         {message: cause, shown: true},
		"not repeated":    {message: cause, age: time.Hour},
		"another version": {message: "the ledger, ConfigMap echelon-db at resourceVersion 1, cannot be updated: no"},
	} {
		api := ct.NewAPIServer(zoneA, zoneB)
		api.Put("events", &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Namespace: gt.Namespace, Name: "refused"}, Type: "Warning", Reason: "LedgerUnusable",
			InvolvedObject: corev1.ObjectReference{UID: zoneA.Build().UID}, Message: tc.message,
			LastTimestamp: metav1.NewTime(time.Now().Add(-tc.age)),
		})
		_, stdout, _ := runAgainst(t, api, "status -o json")
		if tc.shown {
			require.Contains(t, stdout, tc.message, name)
		} else {
			require.Contains(t, stdout, "Settled", name)
		}
	}
}
