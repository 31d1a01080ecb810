package liveness

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fakeauthorization "k8s.io/client-go/kubernetes/typed/authorization/v1/fake"
	fakecoordination "k8s.io/client-go/kubernetes/typed/coordination/v1/fake"
	clienttesting "k8s.io/client-go/testing"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	gt "echelon.dev/echelon/test/grouptest"
)

// deadNodes gives the code of each node whose pods count as down. It is nil if there is none.
func deadNodes(snap *group.Snapshot) (codes map[string]reason.Code) {
	for node, dead := range snap.Liveness.Dead {
		if codes == nil {
			codes = map[string]reason.Code{}
		}
		codes[node] = dead.Code
	}
	return codes
}

var bIsSilent = map[string]reason.Code{"nb": reason.NodeSilent}

// silentIn returns the dead nodes of a group that runs on the nodes na and nb, and has one pod without a node.
func silentIn(leases *Leases) map[string]reason.Code {
	snap := gt.Given{a.Pod(1, gt.OnNode(""), gt.Pending), b}.Snapshot()
	leases.Observe(snap)
	return deadNodes(snap)
}

func renewedAgo(node string, ago time.Duration) Lease { return Lease{node, time.Now().Add(-ago)} }

func TestWhichNodesAreSilentAtTheFirstList(t *testing.T) {
	for name, tc := range map[string]struct {
		ages map[string]time.Duration
		want map[string]reason.Code
	}{
		"a Lease of almost 20 s is fresh": {
			map[string]time.Duration{"na": 0, "nb": 20*time.Second - 1}, nil},
		"a Lease of 20 s is silent": {
			map[string]time.Duration{"na": 0, "nb": 20 * time.Second}, bIsSilent},
		"a missing Lease among others is silent": {
			map[string]time.Duration{"na": 0}, bIsSilent},
		"a cluster without Leases has no silent node": {
			nil, nil},
		"a group whose nodes have no Leases has no silent node": {
			map[string]time.Duration{"elsewhere": time.Hour}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				gt.StartClock()
				var all []Lease
				for node, age := range tc.ages {
					all = append(all, renewedAgo(node, age))
				}
				leases := NewLeases(func([]string) {})
				leases.Replace(all)
				require.Equal(t, tc.want, silentIn(leases))
			})
		})
	}
}

func TestANodeIsSilent20SecondsAfterItsLastRenewalWhateverItsClockSays(t *testing.T) {
	for name, skew := range map[string]time.Duration{
		"a correct clock": 0,
		"a slow clock":    time.Hour,
		"a fast clock":    -time.Hour,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				gt.StartClock()
				leases := NewLeases(func([]string) {})
				leases.Replace([]Lease{renewedAgo("na", 0), renewedAgo("nb", skew)})
				gt.Advance(10 * time.Second)
				last := renewedAgo("nb", skew)
				leases.Put(last)
				leases.Put(renewedAgo("na", 0))

				gt.Advance(19 * time.Second)
				leases.Replace([]Lease{renewedAgo("na", 0), last})
				require.Empty(t, silentIn(leases))
				gt.Advance(time.Second)
				require.Equal(t, bIsSilent, silentIn(leases), "seeing the same Lease again is no renewal")
			})
		})
	}
}

func TestGroupsAreWokenOnceWhenANodeTurnsSilentAndOnceWhenItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gt.StartClock()
		var woken []string
		leases := NewLeases(func(nodes []string) { woken = append(woken, nodes...) })
		leases.Replace([]Lease{renewedAgo("na", 0), renewedAgo("nb", 0)})
		woken = nil
		for range 6 {
			gt.Advance(10 * time.Second)
			leases.Put(renewedAgo("na", 0))
		}
		require.Equal(t, []string{"nb"}, woken)

		leases.Put(renewedAgo("nb", 0))
		require.Equal(t, []string{"nb", "nb"}, woken)
		require.Equal(t, bIsSilent, silentIn(leases), "its kubelet has yet to report the pods that have stopped")
		gt.Advance(5 * time.Second)
		require.Empty(t, silentIn(leases))
	})
}

func TestANodeWhoseLeaseIsDeletedIsSilent(t *testing.T) {
	for name, remove := range map[string]func(*Leases){
		"by a watch event":       func(l *Leases) { l.Remove(Lease{Node: "nb"}) },
		"between two full lists": func(l *Leases) { l.Replace([]Lease{renewedAgo("na", 0)}) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				gt.StartClock()
				var woken []string
				leases := NewLeases(func(nodes []string) { woken = nodes })
				leases.Replace([]Lease{renewedAgo("na", 0), renewedAgo("nb", 0)})
				remove(leases)
				require.Equal(t, []string{"nb"}, woken)
				require.Equal(t, bIsSilent, silentIn(leases))
			})
		})
	}
}

var leasesForbidden = apierrors.NewForbidden(coordinationv1.Resource("leases"), "", errors.New("no"))

// leaseAPI gives one answer to every request for Leases, and refuses every access review.
func leaseAPI(lease runtime.Object, err error) (*fakecoordination.FakeCoordinationV1, *kube.Permissions) {
	api, reviews := &clienttesting.Fake{}, &clienttesting.Fake{}
	api.AddReactor("*", "leases", func(clienttesting.Action) (bool, runtime.Object, error) { return true, lease, err })
	api.AddWatchReactor("leases", clienttesting.DefaultWatchReactor(nil, err))
	reviews.AddReactor("create", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, &authorizationv1.SelfSubjectAccessReview{}, nil
	})
	permissions := kube.NewPermissions((&fakeauthorization.FakeAuthorizationV1{Fake: reviews}).SelfSubjectAccessReviews(),
		slog.New(slog.DiscardHandler))
	return &fakecoordination.FakeCoordinationV1{Fake: api}, permissions
}

func TestReadingOneNodesLease(t *testing.T) {
	renewed := &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{RenewTime: new(metav1.NewMicroTime(gt.Now))}}
	created := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(gt.Ago(time.Hour))}}
	for name, tc := range map[string]struct {
		lease        *coordinationv1.Lease
		err, wantErr error
		want         time.Time
	}{
		"a renewed Lease gives its renewal": {
			lease: renewed, want: gt.Now},
		"a Lease that was never renewed gives its creation": {
			lease: created, want: gt.Ago(time.Hour)},
		"an absent Lease gives no time": {
			err: apierrors.NewNotFound(coordinationv1.Resource("leases"), "nb")},
		"a forbidden Lease gives no time": {
			err: leasesForbidden},
		"any other failure is an error": {
			err: gt.ErrBroken, wantErr: gt.ErrBroken},
	} {
		t.Run(name, func(t *testing.T) {
			api, permissions := leaseAPI(tc.lease, tc.err)
			got, err := Renewals(api, permissions)(t.Context(), "nb")
			require.ErrorIs(t, err, tc.wantErr)
			require.Equal(t, tc.want, got)
			require.Equal(t, "kube-node-lease", api.Actions()[0].GetNamespace())
		})
	}
}

func TestForbiddenLeasesDelayNoStartAndMakeNoNodeSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gt.StartClock()
		api, permissions := leaseAPI(nil, leasesForbidden)
		leases := NewLeases(func([]string) {})
		leases.Replace([]Lease{renewedAgo("na", 0), renewedAgo("nb", 0)})
		starting, synced := context.WithCancel(t.Context())
		defer synced()
		go leases.Watch(t.Context(), api, permissions, synced)
		gt.Advance(0)
		require.Error(t, starting.Err())

		asked := len(api.Actions())
		gt.Advance(time.Minute)
		require.Empty(t, silentIn(leases))
		_, err := Renewals(api, permissions)(t.Context(), "nb")
		require.NoError(t, err)
		require.Len(t, api.Actions(), asked, "a forbidden request is not repeated")
	})
}

func TestANodeThatDiedDuringAGapInTheWatchStaysSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gt.StartClock()
		leases := NewLeases(func([]string) {})
		leases.Replace([]Lease{renewedAgo("na", 0), renewedAgo("nb", 0)})
		gt.Advance(40 * time.Second)
		leases.Replace([]Lease{renewedAgo("na", 0), renewedAgo("nb", 30*time.Second)})
		gt.Advance(5 * time.Second)
		require.Equal(t, bIsSilent, silentIn(leases))
	})
}
