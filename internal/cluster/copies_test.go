package cluster

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"echelon.dev/echelon/internal/approval"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/workload/statefulset"
)

// goldenCopy returns a ConfigMap as a release has stored it. The file is never changed.
func goldenCopy(t *testing.T) (holder *corev1.ConfigMap) {
	t.Helper()
	text, err := os.ReadFile("../../testdata/copy-v1.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &holder))
	return holder
}

func readCopy(t *testing.T, holder *corev1.ConfigMap) (*workload.Copy, error) {
	t.Helper()
	core := fake.NewClientset(holder, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "home", Name: "key"},
		Data:       map[string][]byte{"key": []byte(strings.Repeat("0123456789abcdef", 2))},
	}).CoreV1()
	copies := &Copies{
		Cluster: &Cluster{Core: core, Workloads: statefulset.Adapter{}},
		Signer:  &approval.Approvals{Core: core, Home: "home", SecretName: "key"},
	}
	return copies.Read(t.Context(), holder.Namespace, workload.ZoneOfCopy(holder.Name))
}

func TestAStoredCopyIsReadWithoutLoss(t *testing.T) {
	holder := goldenCopy(t)
	stored, err := readCopy(t, holder)
	require.NoError(t, err)
	written, err := json.Marshal(stored)
	require.NoError(t, err)
	require.JSONEq(t, holder.Data[workload.CopyKey], string(written))
}

func TestACopyThatWasEditedOrMovedIsRefused(t *testing.T) {
	for name, edit := range map[string]func(*corev1.ConfigMap){
		"another object": func(holder *corev1.ConfigMap) {
			holder.Data[workload.CopyKey] = strings.Replace(holder.Data[workload.CopyKey], `"name":"db-a"`, `"name":"x"`, 1)
		},
		"no signature":      func(holder *corev1.ConfigMap) { delete(holder.Data, signatureKey) },
		"another zone":      func(holder *corev1.ConfigMap) { holder.Name = workload.CopyName("db-b") },
		"another namespace": func(holder *corev1.ConfigMap) { holder.Namespace = "test" },
	} {
		holder := goldenCopy(t)
		edit(holder)
		_, err := readCopy(t, holder)
		require.ErrorIs(t, err, workload.ErrForged, name)
	}
}
