package lint

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/workload"
	"echelon.dev/echelon/internal/zpdb"
)

const (
	ledgerLabelsFlag = "-ledger.labels"
	labelManagedBy   = "app.kubernetes.io/managed-by"
	withoutLedger    = "no pod of it is restarted, evicted or removed"
)

// checkLedgers finds what would keep the operator from storing its ledgers.
func (l *Linter) checkLedgers(ctx context.Context, n *namespace) {
	users := n.ledgerUsers()
	if l.live != nil {
		l.tryLedgers(ctx, n, users)
		return
	}
	for _, stored := range n.configMaps.sorted() {
		if user, isLedger := users[stored.Name]; isLedger {
			l.checkLedgerIsUsable(stored, user)
		}
	}
}

// ledgerUsers returns the group or the budget that each ledger of this cluster is for, by the name of its ConfigMap.
func (n *namespace) ledgerUsers() map[string]string {
	users := map[string]string{}
	for _, set := range n.sets.sorted() {
		key := group.KeyOf(set.object.Workload)
		if first := set.object.Clusters.First(); first != "" && n.peers.Self != "" && first != n.peers.Self {
			continue // The ledger is in another cluster.
		}
		if !key.Ungrouped || set.object.Configured() {
			users[ledgerstore.OfGroup(key).Name] = describeGroup(key)
		}
	}
	for _, stored := range n.budgets.sorted() {
		if b, err := zpdb.Decode(stored.object); err == nil && n.spansGroups(b.Selector) {
			users[ledgerstore.OfBudget(n.name, b.Name).Name] = "budget " + display.Truncate(b.Name)
		}
	}
	return users
}

func (n *namespace) spansGroups(selector workload.Labels) bool {
	groups := map[group.Key]bool{}
	for _, set := range n.sets {
		if selector.Selects(set.object.Labels) {
			groups[group.KeyOf(set.object.Workload)] = true
		}
	}
	return len(groups) > 1
}

// checkLedgerIsUsable reports a ConfigMap that has a ledger's name and cannot serve as one, and then returns false.
func (l *Linter) checkLedgerIsUsable(stored located[corev1.ConfigMap], user string) bool {
	problem := ledgerProblem(&stored.object)
	if problem != "" {
		l.report(Error, CheckLedger, stored.Origin, "the ledger of %s needs this name, and without a ledger %s. But %s",
			user, withoutLedger, problem)
	}
	return problem == ""
}

func ledgerProblem(object *corev1.ConfigMap) string {
	if err := ledgerstore.Check(object); err != nil {
		return err.Error()
	}
	if ptr.Deref(object.Immutable, false) {
		return "the ConfigMap is immutable; delete it once no restart or downscale is under way"
	}
	return ""
}

// labelsOfLedgers returns the labels that the operator gives the ledgers of a namespace.
func (l *Linter) labelsOfLedgers(n *namespace) map[string]string {
	labels := map[string]string{labelManagedBy: workload.FieldManager}
	serving := l.deployedFor(n)
	for _, flag := range l.ledgerLabels {
		serves := slices.ContainsFunc(serving, func(o operator) bool { return o.Origin == flag.Origin })
		// If an operator's other flags do not parse, only its place tells which namespace it serves.
		if serves || (len(serving) == 0 && flag.Namespace == n.name) {
			maps.Copy(labels, parseLabels(flag.object))
		}
	}
	return labels
}

func parseLabels(text string) map[string]string {
	labels := map[string]string{}
	for pair := range strings.SplitSeq(text, ",") {
		if key, value, found := strings.Cut(pair, "="); found {
			labels[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	return labels
}
