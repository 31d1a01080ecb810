package ledgerstore

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestARefusedWriteNamesItsFix(t *testing.T) {
	for name, tc := range map[string]struct {
		old Copy
		err error
		fix string
	}{
		"a quota":   {err: apierrors.NewForbidden(configMaps, "x", errors.New("exceeded quota: q")), fix: "raise the quota"},
		"a policy":  {err: apierrors.NewBadRequest(strings.Repeat("no\n", 1000)), fix: "-ledger.labels"},
		"immutable": {old: Copy{immutable: true}, err: forbidden, fix: "delete the immutable ConfigMap"},
		"a webhook": {err: apierrors.NewInternalError(errors.New("failed calling webhook")), fix: "repair that webhook"},
	} {
		text := refusalOf(tc.old, tc.err).Error()
		require.Contains(t, text, tc.fix, name)
		require.Less(t, len(text), 900, "%s has to fit in an Event", name)
	}
	require.Nil(t, refusalOf(Copy{}, timedOut))
}

func TestARefusalIsAboutOneVersionOfALedger(t *testing.T) {
	at := func(version string) Copy { return Copy{ID: id, stored: &metav1.ObjectMeta{ResourceVersion: version}} }
	refusal := refusalOf(at("7"), forbidden).Error()
	require.EqualError(t, at("7").RefusalIn("nothing moves, because "+refusal), refusal)
	require.NoError(t, at("70").RefusalIn(refusal))
	require.NoError(t, Copy{ID: id}.RefusalIn(refusal))
}

func TestConfiguredLabelsAreAddedWithEachWrite(t *testing.T) {
	api := expect(t, absent, exchange{verb: "create"}, empty, exchange{verb: "update"})
	store := NewStore(api.in, &fakePermissions{}, false)
	store.Labels = map[string]string{"tier": "1"}
	for range 2 {
		require.NoError(t, store.Swap(t.Context(), read(t, store), claimed))
	}
	require.Equal(t, map[string]string{"tier": "1", managedByLabel: manager}, api.written[0].Labels)
	require.Equal(t, map[string]string{"tier": "1", "team": "storage"}, api.written[1].Labels)
}

func TestAConfigMapIsALedgerByItsKeyOrItsLabel(t *testing.T) {
	open := func(managedBy string, data map[string]string) error {
		meta := metav1.ObjectMeta{Labels: map[string]string{managedByLabel: managedBy}}
		return new(Store).copyOf(id, &corev1.ConfigMap{ObjectMeta: meta, Data: data}, Copy{}).Err
	}
	require.ErrorIs(t, open("", nil), ErrUnreadable)
	require.ErrorIs(t, open("Helm", nil), ErrUnreadable)
	require.NoError(t, open("echelon", nil))
	require.NoError(t, open("Helm", empty.data))
}
