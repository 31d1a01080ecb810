package config

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// parseLedgerLabels reads key=value,key=value. It returns nil if there are none.
func parseLedgerLabels(errs *problems, text string) (labels map[string]string) {
	const flag = "ledger.labels"
	for _, item := range splitList(text) {
		key, value, paired := strings.Cut(item, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		_, repeated := labels[key]
		errs.require(paired, flag, "%q has no value; write key=value,key=value", item)
		errs.require(!paired || len(validation.IsQualifiedName(key)) == 0, flag,
			"%q is not a label's key; write one such as team or example.com/team", key)
		errs.require(len(validation.IsValidLabelValue(value)) == 0, flag,
			"%q is not a label's value; use up to 63 letters, digits, dashes, dots and underscores", value)
		errs.require(!repeated, flag, "%q is given twice; give it once", key)
		errs.require(key != "app.kubernetes.io/managed-by", flag, "Echelon sets %s itself; leave it out", key)
		if labels == nil {
			labels = map[string]string{}
		}
		labels[key] = value
	}
	return labels
}
