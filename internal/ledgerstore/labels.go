package ledgerstore

import (
	"cmp"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"echelon.dev/echelon/internal/ledger"
)

// The label that Echelon puts on each ledger that it creates.
const (
	managedByLabel = "app.kubernetes.io/managed-by"
	manager        = "echelon"
)

// OtherKindsLabel is on each ledger that lists a zone of another kind than StatefulSet. The plugin finds by it which
// kinds it has to read.
const OtherKindsLabel = "echelon.dev/other-kinds"

// withLabels returns a ConfigMap's labels with the configured ones added.
func (s *Store) withLabels(existing map[string]string, content ledger.Ledger) map[string]string {
	all := make(map[string]string, len(existing)+len(s.Labels))
	maps.Copy(all, existing)
	maps.Copy(all, s.Labels)
	delete(all, OtherKindsLabel)
	if len(content.OtherKinds()) > 0 {
		all[OtherKindsLabel] = "true"
	}
	return all
}

// checkOwner returns an error if a ConfigMap may be someone else's for a cause that Decode cannot see. One that has the
// ledger's key is a ledger whatever its labels are, since a restore may have changed them. So is the very object
// that this process knows as the ledger.
func checkOwner(object *corev1.ConfigMap, known Copy) error {
	wasLedger := known.Durable() && known.stored.UID == object.UID
	switch {
	case len(object.BinaryData) > 0:
		return fmt.Errorf("it has binaryData, so it may be someone else's (%w); rename it", ErrUnreadable)
	case len(object.Data) == 0 && !wasLedger && object.Labels[managedByLabel] != manager:
		return fmt.Errorf("it is empty and not labelled as Echelon's, so it may be someone else's (%w); "+
			"rename it, or label it %s=%s if it is meant for Echelon", ErrUnreadable, managedByLabel, manager)
	}
	return nil
}

// Check returns why the operator would not use a ConfigMap that it finds under a ledger's name, or nil.
func Check(object *corev1.ConfigMap) error {
	_, _, err := Decode(object.Data)
	return cmp.Or(err, checkOwner(object, Copy{}))
}
