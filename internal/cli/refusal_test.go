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

const (
	quotaRefusal  = "the ledger, ConfigMap echelon-db, cannot be created: exceeded quota"
	updateRefusal = "the ledger, ConfigMap echelon-db at resourceVersion 1, cannot be updated: no"
)

func refusalEvent(message string, age time.Duration) *corev1.Event {
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: gt.Namespace, Name: "refused"}, Type: "Warning", Reason: "LedgerUnusable",
		InvolvedObject: corev1.ObjectReference{UID: zoneA.Build().UID}, Message: message,
		LastTimestamp: metav1.NewTime(time.Now().Add(-age)),
	}
}

func TestForgetNamesARefusedWriteAtOnce(t *testing.T) {
	api := ct.NewAPIServer(zoneA.Pod(1, gt.NotReady), zoneB)
	api.Put("events", refusalEvent(quotaRefusal, 0))
	code, _, stderr := runAgainst(t, api, "forget pod/db-a-1")
	require.Equal(t, ExitError, code)
	require.Contains(t, stderr, "nothing was forgotten: "+quotaRefusal)
}

func TestCanEvictKnowsOfARefusedWrite(t *testing.T) {
	api := ct.NewAPIServer(zoneA, zoneB)
	withBudget(api)
	api.Put("events", refusalEvent(quotaRefusal, 0))
	code, stdout, _ := runAgainst(t, api, "can-evict pod/db-a-1")
	require.Equal(t, ExitNo, code)
	require.Contains(t, stdout, quotaRefusal)
}

func TestStatusIgnoresARefusalThatANewerOneFollowed(t *testing.T) {
	api, newer := ct.NewAPIServer(zoneA, zoneB), refusalEvent(updateRefusal, 0)
	newer.Name = "newer"
	api.Put("events", refusalEvent(quotaRefusal, time.Minute))
	api.Put("events", newer)
	_, stdout, _ := runAgainst(t, api, "status -o json")
	require.Contains(t, stdout, "Settled")
}

func TestStatusShowsARefusedWriteOnlyWhileItsEventIsCurrent(t *testing.T) {
	for name, tc := range map[string]struct {
		message string
		age     time.Duration
		shown   bool
	}{
		"current":         {message: quotaRefusal, shown: true},
		"not repeated":    {message: quotaRefusal, age: time.Hour},
		"another version": {message: updateRefusal},
	} {
		api := ct.NewAPIServer(zoneA, zoneB)
		api.Put("events", refusalEvent(tc.message, tc.age))
		_, stdout, _ := runAgainst(t, api, "status -o json")
		if tc.shown {
			require.Contains(t, stdout, tc.message, name)
		} else {
			require.Contains(t, stdout, "Settled", name)
		}
	}
}
