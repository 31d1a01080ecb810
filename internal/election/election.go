// Package election elects the replica that scales and rolls out. The election only avoids duplicate work:
// if two replicas both act as the elected one, the ledger keeps that safe.
package election

import (
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"echelon.dev/echelon/internal/kube"
)

// LeaseName is the name of the Lease, which is in the operator's own namespace.
const LeaseName = "echelon"

// Election campaigns for one Lease.
type Election struct {
	Leases      coordinationclient.LeasesGetter
	Namespace   string
	Permissions *kube.Permissions
	Log         *slog.Logger
	// Lead does the elected replica's work until its context ends, and then waits for running work to finish.
	Lead func(context.Context)
}

// Run campaigns until the context ends, and campaigns again whenever it loses the Lease. It releases the Lease once
// Lead has returned, so that the next replica does not have to wait for it to expire.
func (e Election) Run(ctx context.Context) {
	host, _ := os.Hostname()
	identity := host + "_" + rand.Text()[:8]
	for ctx.Err() == nil {
		e.awaitPermissions(ctx)
		if ctx.Err() == nil {
			e.runTerm(ctx, identity)
		}
	}
}

func (e Election) awaitPermissions(ctx context.Context) {
	for _, permission := range []kube.Permission{{Verbs: "create"}, {Verbs: "get update", Name: LeaseName}} {
		permission.Group, permission.Resource, permission.Namespace = coordinationv1.GroupName, "leases", e.Namespace
		if allowed, err := e.Permissions.Review(ctx, permission); err == nil && !allowed {
			e.Permissions.RecordDenied(permission, "with -leader-elect on, nothing is scaled or rolled until it is granted")
			e.Permissions.Await(ctx, permission)
		}
	}
}

// runTerm waits to be elected, and then runs Lead until the Lease is lost or the context ends.
func (e Election) runTerm(ctx context.Context, identity string) {
	campaign, resign := context.WithCancel(context.WithoutCancel(ctx))
	elected, stopped := make(chan context.Context, 1), make(chan struct{})
	defer func() {
		resign()
		<-stopped
	}()
	go func() {
		defer close(stopped)
		leaderelection.RunOrDie(campaign, leaderelection.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				Client:     e.Leases,
				LeaseMeta:  metav1.ObjectMeta{Namespace: e.Namespace, Name: LeaseName},
				LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
			},
			LeaseDuration:   15 * time.Second,
			RenewDeadline:   10 * time.Second,
			RetryPeriod:     750 * time.Millisecond, // With its jitter, another replica takes over within 2 s.
			ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(term context.Context) { elected <- term },
				OnStoppedLeading: func() {},
			},
		})
	}()
	select {
	case <-ctx.Done():
	case term := <-elected:
		leading, stop := context.WithCancel(ctx)
		defer stop()
		defer context.AfterFunc(term, stop)()
		e.Log.Info("this replica is elected", "identity", identity)
		e.Lead(leading)
		e.Log.Info("this replica is no longer elected", "identity", identity)
	}
}
