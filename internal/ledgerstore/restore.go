package ledgerstore

import (
	"context"
	"errors"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
)

// planRestore reports whether a copy that was just read has lost later writes, and returns the ledger to store in its
// place. It raises the copy's serial to the last one that this process has seen.
func (s *Store) planRestore(read *Copy) (next ledger.Ledger, regressed bool) {
	s.mu.Lock()
	known := ptr.Deref(s.lastDurable[read.ID], Copy{})
	s.mu.Unlock()
	behind := read.edition.Serial < known.edition.Serial
	fromBackup := !read.edition.Written.IsZero() && read.created().Sub(read.edition.Written) > ledger.ClaimLifetime
	if !s.Restores || read.Err != nil || read.volatile || (!behind && !fromBackup) {
		return next, false
	}
	byOlderRelease := behind && read.edition.Serial == 0 && read.digest != digest{} &&
		read.stored.UID == known.stored.UID
	read.edition.Serial = max(read.edition.Serial, known.edition.Serial)
	next = read.Ledger
	if byOlderRelease {
		// An older release drops the fields that it does not know. A backup from before the upgrade looks the same,
		// but lacks more than those fields.
		next.Members = known.Members
		return next.Merge(known.Ledger), true
	}
	if behind {
		next = known.Merge(next)
	}
	if s.singleReplica && known.stored != nil {
		return next, true
	}
	// Another process may have written since this one last read. Resetting each zone's sequence puts its marker ahead of
	// the ledger, which causes its record to be rebuilt.
	next.HoldUntil(reason.LedgerRebuilt, time.Now().Add(ledger.ClaimLifetime))
	for _, m := range next.Members {
		m.Sequence = 0
		next.PutMember(m)
	}
	return next, true
}

func (s *Store) restore(ctx context.Context, read Copy, next ledger.Ledger) (Copy, error) {
	switch err := s.write(ctx, read, next); {
	case errors.Is(err, errForbidden):
		read.Ledger, read.digest, read.volatile = next, digest{}, s.singleReplica
		return s.inMemory(read), nil
	case apierrors.IsNotFound(err), apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		s.Forget(read.ID) // the ledger was deleted with its namespace
		return s.keep(read), nil
	case err != nil:
		return Copy{}, err
	}
	slog.Warn("a ledger was deleted or replaced by an older copy, and is restored",
		"namespace", read.ID.Namespace, "configmap", read.ID.Name)
	restored, _ := s.Peek(read.ID)
	return restored, nil
}
