package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledgersync"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

func (a *app) declareLost() *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "declare-lost CLUSTER [GROUP]",
		Short: "Move the ledgers out of a cluster that is lost",
		Long: `Move the ledgers out of a cluster that is lost.

The command puts the cluster last in the annotation ` + settings.KeyClusters + `, in each of the other
clusters, so that the next one holds the ledger. Without a group, it does so for every group whose
first cluster is the lost one. If your manifests set the annotation, make the same edit there.

The lost cluster's zones count as down until they return, or until kubectl echelon forget.`,
		Example: `  kubectl echelon declare-lost east --context=west
  kubectl echelon declare-lost east ingester --context=west --dry-run`,
		Args: argCount(1, 2, "the name of a cluster, and perhaps that of a group"),
		RunE: func(cmd *cobra.Command, args []string) error {
			lost, err := settings.ParseClusterName(strings.TrimPrefix(strings.TrimSpace(args[0]), "cluster/"))
			if err != nil {
				return usage(cmd, fmt.Sprintf("%q %v", display.Truncate(args[0]), err))
			}
			state, targets, err := a.lookUp(cmd.Context(), args[1:])
			if err != nil {
				return err
			}
			keys := keysOf(targets)
			if len(keys) == 0 {
				keys = state.sortedKeys()
			}
			return a.moveLedgers(cmd.Context(), state, lost, keys, dryRun)
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "Show what would change, and have the API servers check it")
	a.addAllNamespaces(cmd)
	return cmd
}

func (a *app) moveLedgers(ctx context.Context, state *clusterState, lost string, keys []group.Key, dryRun bool) error {
	if lost == state.clusters.Self {
		return fmt.Errorf("this is cluster %s itself; give the --context of a cluster that is left", lost)
	}
	keys = slices.DeleteFunc(keys, func(key group.Key) bool {
		return state.clusters.First(key) == "" || !state.cluster.ClustersOf(key).Has(lost)
	})
	if len(keys) == 0 {
		return fmt.Errorf("no group here has both this cluster and %s in the annotation %s; "+
			"kubectl echelon status shows the lists", lost, settings.KeyClusters)
	}
	for _, key := range keys {
		state.peerOf(lost, key.Namespace).err = group.NewClusterError(lost, reason.ClusterUnreachable, "is lost")
	}
	state.readPeers(ctx, keys)

	var failures error
	for _, key := range keys {
		list := state.cluster.ClustersOf(key)
		for _, cluster := range slices.DeleteFunc(list.Names(), func(name string) bool { return name == lost }) {
			if err := a.moveLedgerIn(ctx, state, cluster, key, lost, dryRun); err != nil {
				failures = errors.Join(failures, fmt.Errorf("%s is not changed in cluster %s: %w", key.Name, cluster, err))
			}
		}
	}
	a.printNote("The zones in cluster %s count as down until they return, or until kubectl echelon forget cluster/%[1]s.",
		lost)
	return failures
}

// moveLedgerIn edits the list in one cluster, wherever it is set there.
func (a *app) moveLedgerIn(
	ctx context.Context, own *clusterState, cluster string, key group.Key, lost string, dryRun bool,
) error {
	state := own
	if cluster != own.clusters.Self {
		p := own.peerOf(cluster, key.Namespace)
		if err := p.failure(); err != nil {
			return err
		}
		state, key = p.state, p.keyThere(key)
	}
	options, remark := metav1.PatchOptions{FieldManager: fieldManager}, ""
	if dryRun {
		options.DryRun, remark = []string{metav1.DryRunAll}, " (dry run)"
	}
	snap, changed := state.cluster.Snapshot(key), false
	report := func(object string, list settings.Clusters) {
		changed = true
		a.printResult("%s in cluster %s now has the clusters %s%s", object, cluster, list, remark)
	}
	if list := settings.Parse(nil, snap.Rules().Defaults.Annotations).Clusters; list.First() == lost {
		if err := state.patchDefault(ctx, snap.RolloutGroup, list.WithLast(lost), options); err != nil {
			return err
		}
		report("rolloutgroup/"+key.Name, list.WithLast(lost))
	}
	for _, z := range snap.Zones {
		list := z.Stored().Clusters
		if list.First() != lost {
			continue
		}
		kind, err := state.adapter(ctx, z)
		if err == nil {
			_, err = kind.Patch(ctx, z.Workload, annotation(z, settings.KeyClusters, new(string(list.WithLast(lost)))), options)
		}
		if err != nil {
			return fmt.Errorf("changing %s: %w", workload.Describe(z.Name), err)
		}
		report(workload.Object(z.Name), list.WithLast(lost))
	}
	if !changed {
		a.printResult("%s in cluster %s has no ledger in cluster %s", key.Name, cluster, lost)
	}
	return nil
}

// patchDefault replaces the list of clusters that a RolloutGroup gives its workloads.
func (s *session) patchDefault(
	ctx context.Context, g *rolloutgroup.Group, list settings.Clusters, options metav1.PatchOptions,
) error {
	body := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"defaults":{"annotations":{%q:%q}}}}`,
		g.UID, settings.KeyClusters, list)
	_, err := s.dynamic.Resource(rolloutgroup.Resource).Namespace(g.Namespace).
		Patch(ctx, g.Name, types.MergePatchType, body, options)
	if err != nil {
		return fmt.Errorf("changing %s: %w", g, err)
	}
	return nil
}

// forgetCluster makes every group of the namespace stop counting the zones of a cluster that it cannot see.
func (a *app) forgetCluster(ctx context.Context, cluster string) error {
	s, err := a.connect()
	if err != nil {
		return err
	}
	state, absent, err := s.absentZones(ctx)
	if err != nil {
		return err
	}
	var keys []group.Key
	for _, zone := range slices.Sorted(maps.Keys(absent)) {
		for _, key := range absent[zone] {
			if workload.ClusterOf(zone) == cluster && !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
	}
	if len(keys) == 0 {
		return negativeAnswer(fmt.Sprintf("nothing was forgotten: no group in namespace %s counts a cluster %q as down",
			state.namespace, display.Truncate(cluster)))
	}
	for _, key := range keys {
		var forgotten bool
		forget := func(snap *group.Snapshot, _ time.Time) error {
			forgotten = ledgersync.ForgetCluster(snap, cluster)
			if snap.LedgerIsCutOff() && snap.Span.Clusters.First() == cluster {
				return fmt.Errorf("%w; run kubectl echelon declare-lost %s first", snap.LedgerErr, cluster)
			}
			return snap.LedgerErr
		}
		switch _, err := state.guard.Transact(ctx, guard.Transaction{Key: key, Decide: forget}); {
		case err != nil:
			return fmt.Errorf("cluster %s still counts in the group %s: %w", cluster, key.Name, err)
		case forgotten:
			a.printResult("cluster/%s no longer counts in the group %s", cluster, key.Name)
		default:
			a.printResult("cluster/%s can be read, so its zones still count in the group %s", cluster, key.Name)
		}
	}
	return nil
}
