package controller_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/controller"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

// orphanedCopy is a recreation that another replica has taken as far as the delete. It ends with the action "create".
type orphanedCopy struct {
	controller.Copies
	world *fakeWorld
	pod   *workload.Pod
}

func (orphanedCopy) Candidates() []types.NamespacedName { return nil }

func (c orphanedCopy) Read(ctx context.Context, namespace, zone string) (stored *workload.Copy, _ error) {
	if !slices.Contains(c.world.history(), "create") {
		stored = &workload.Copy{Namespace: namespace, Zone: zone, Pods: map[string]types.UID{c.pod.Name: c.pod.UID}}
	}
	return stored, c.world.attempt(ctx, "read the copy")
}

func (c orphanedCopy) Workload(ctx context.Context, namespace, zone string) (*workload.Workload, error) {
	return c.world.GetWorkload(ctx, namespace, zone)
}

func (c orphanedCopy) Pod(context.Context, string, string) (*workload.Pod, error) { return c.pod, nil }

func (c orphanedCopy) Create(context.Context, *workload.Copy) error { return c.world.perform("create") }

func TestARecreationThatAnotherReplicaBeganInThisTermIsFinished(t *testing.T) {
	for name, readErr := range map[string]error{
		"the copy can be read at once":     nil,
		"the first reads of the copy fail": errors.New("connection refused"),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				zone := gt.Zone("a", 1).Pod(0, gt.Orphaned)
				w := newWorld(t, gt.Zone("a", 1), gt.Zone("b", 1))
				w.controller.Copies = orphanedCopy{world: w, pod: zone.Build().AnyPod(0)}
				w.failing["read the copy"] = readErr
				w.start(t)

				w.Delete(zone)
				gt.Advance(5 * time.Second)
				require.Equal(t, readErr == nil, slices.Contains(w.history(), "create"))

				w.change(func() { clear(w.failing) })
				gt.Advance(10 * time.Second)
				require.Contains(t, w.history(), "create")
			})
		})
	}
}
