package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/lint"
	"echelon.dev/echelon/internal/peer"
)

// readPeersForLint implements lint.Live.ReadPeers. It reads the groups as status does.
func (s *session) readPeersForLint(ctx context.Context, self, namespace string, keys []group.Key) (*lint.Peers, error) {
	scoped := *s
	scoped.namespace = namespace
	// The operator's flag is a better guess at this cluster's name than the context's.
	scoped.context = cmp.Or(self, s.context)
	state, err := scoped.readState(ctx)
	if err != nil {
		return nil, err
	}
	if err := state.readGroups(ctx, keys...); err != nil {
		return nil, err
	}
	if state.ledgerHidden.Load() { // It would seem to be missing.
		return nil, errors.New(strings.Join(state.sortedWarnings(), " "))
	}
	return &lint.Peers{
		Self: state.clusters.Self, Link: state.clusters.Link, Group: state.guard.Peek, Open: state.openForLint,
		Timeout: peerTimeout,
	}, nil
}

// openForLint implements lint.Peers.Open. A cluster that only holds a reference has had no request yet, so it gets one
// that needs no permission.
func (state *clusterState) openForLint(ctx context.Context, cluster string) (*lint.Live, string, *group.ClusterError) {
	p := state.peerOf(cluster, state.namespace)
	if p.err != nil {
		return nil, "", p.err
	}
	other, unusable := state.openPeer(cluster, state.namespace)
	if unusable != nil {
		return nil, "", unusable
	}
	if p.state == nil {
		ctx, cancel := context.WithTimeout(ctx, peerTimeout)
		defer cancel()
		if err := other.kinds.RESTClient().Get().AbsPath("/version").Do(ctx).Error(); err != nil {
			p.err = peer.Failure(cluster, err, peerTimeout)
			return nil, "", p.err
		}
	}
	return other.forLint(), other.namespace, nil
}
