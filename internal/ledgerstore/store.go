package ledgerstore

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

// ErrConflict means that someone else changed the ledger after it was read.
var ErrConflict = errors.New("the ledger was changed by someone else")

// ConfigMaps is the part of the API that ledgers need.
type ConfigMaps interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.ConfigMap, error)
	Create(ctx context.Context, object *corev1.ConfigMap, options metav1.CreateOptions) (*corev1.ConfigMap, error)
	Update(ctx context.Context, object *corev1.ConfigMap, options metav1.UpdateOptions) (*corev1.ConfigMap, error)
}

// Permissions is the part of kube.Permissions that ledgers need.
type Permissions interface {
	RecordDenied(permission kube.Permission, consequence string)
	Missing(ctx context.Context, permission kube.Permission) bool
	Review(ctx context.Context, permission kube.Permission) (bool, error)
}

// Copy is a ledger as it was read or written last.
type Copy struct {
	ledger.Ledger
	ID ID
	// Err is why it cannot be used.
	Err error

	stored    *metav1.ObjectMeta // nil while there is no ConfigMap
	edition   Edition
	digest    digest            // of the JSON that the ledger is known to equal, if any
	others    map[string]string // keys that are not ours
	volatile  bool              // the copy holds changes that could only be kept in memory
	immutable bool
}

// digest stands for a ledger's JSON, which would double the memory that the ledger takes. It is zero for no text.
type digest [sha256.Size]byte

func digestOf(text string) digest {
	if text == "" {
		return digest{}
	}
	return sha256.Sum256([]byte(text))
}

// Version is the ConfigMap's resourceVersion, or "" while there is no ConfigMap.
func (c Copy) Version() string {
	if c.stored == nil {
		return ""
	}
	return c.stored.ResourceVersion
}

// Durable reports whether a ConfigMap holds the copy.
func (c Copy) Durable() bool { return c.stored != nil && !c.volatile && c.Err == nil }

func (c Copy) created() time.Time {
	if c.stored == nil {
		return time.Time{}
	}
	return c.stored.CreationTimestamp.Time
}

// Store reads and writes ledgers, and remembers the last copy of each. Callers make one request for a ledger at a time.
type Store struct {
	// Restores makes Read write back what this process knows, if a ledger was deleted or replaced by an older copy.
	Restores bool
	// Labels are added to a ledger with each write. It keeps the labels that it has.
	Labels map[string]string

	api         func(namespace string) ConfigMaps
	permissions Permissions
	// singleReplica allows ledgers to be kept in memory when ConfigMaps are forbidden.
	singleReplica bool
	// stored and seen convert a ledger that clusters share to its stored form and back.
	stored, seen workload.Viewpoint

	mu     sync.Mutex
	copies map[ID]*Copy
	// lastDurable holds the last copy that was stored in a ConfigMap. It is kept when a later copy cannot be used.
	lastDurable map[ID]*Copy
}

// NewStore makes a Store. singleReplica says that no other replica of the operator runs.
func NewStore(api func(namespace string) ConfigMaps, permissions Permissions, singleReplica bool) *Store {
	return &Store{
		api: api, permissions: permissions, singleReplica: singleReplica,
		copies: map[ID]*Copy{}, lastDurable: map[ID]*Copy{},
	}
}

// Peek returns the last copy without a request. It is false if there is none.
func (s *Store) Peek(id ID) (Copy, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, known := s.copies[id]
	return ptr.Deref(c, Copy{}), known
}

// Forget drops the copy of a ledger that is no longer in use.
func (s *Store) Forget(id ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.copies, id)
	delete(s.lastDurable, id)
}

func (s *Store) keep(c Copy) Copy {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.copies[c.ID] = &c
	if c.Durable() {
		s.lastDurable[c.ID] = &c
	}
	return c
}

// Read gets a ledger from the API server. If the ledger exists but cannot be used, Read returns no error, and sets the
// copy's Err.
func (s *Store) Read(ctx context.Context, id ID) (Copy, error) {
	last, _ := s.Peek(id)
	last.ID = id
	if s.permissions.Missing(ctx, permissionFor(id)) {
		return s.inMemory(last), nil
	}
	object, err := s.api(id.Namespace).Get(ctx, id.Name, metav1.GetOptions{})
	fresh := Copy{ID: id}
	switch {
	case apierrors.IsForbidden(err):
		s.deny(id)
		return s.inMemory(last), nil
	case apierrors.IsNotFound(err):
	case isClusterError(err):
		last.Err = cutOff(id, err)
		return s.keep(last), nil
	case err != nil:
		return Copy{}, fmt.Errorf("reading the ledger, ConfigMap %s: %w", id.Name, err)
	default:
		fresh = s.copyOf(id, object, last)
	}
	if last.volatile && fresh.Err == nil {
		fresh.Ledger, fresh.digest, fresh.volatile = last.Ledger, digest{}, true
	}
	if next, regressed := s.planRestore(&fresh); regressed {
		return s.restore(ctx, fresh, next)
	}
	return s.keep(fresh), nil
}

// copyOf decodes the ledger, unless it has the text of one that is known.
func (s *Store) copyOf(id ID, object *corev1.ConfigMap, known Copy) Copy {
	meta := object.ObjectMeta
	meta.ManagedFields = nil
	c := Copy{
		ID: id, Ledger: known.Ledger, edition: known.edition,
		digest: digestOf(object.Data[DataKey]), stored: &meta, others: maps.Clone(object.Data),
		immutable: object.Immutable != nil && *object.Immutable,
	}
	delete(c.others, DataKey)
	if len(c.others) == 0 {
		c.others = nil
	}
	var err error
	if known.digest == (digest{}) || known.digest != c.digest {
		c.Ledger, c.edition, err = Decode(object.Data)
		c.Ledger = c.Seen(s.seen)
	}
	if err == nil {
		err = checkOwner(object, known)
	}
	if err != nil {
		c.digest = digest{}
		c.Err = fmt.Errorf("the ledger, ConfigMap %s, cannot be used: %w", id.Name, err)
	}
	return c
}

// Swap stores a ledger in place of the copy that it was made from, or returns ErrConflict.
func (s *Store) Swap(ctx context.Context, old Copy, next ledger.Ledger) error {
	if old.Err != nil {
		return old.Err
	}
	err := errForbidden
	if !s.permissions.Missing(ctx, permissionFor(old.ID)) {
		err = s.write(ctx, old, next)
	}
	if !errors.Is(err, errForbidden) {
		return err
	}
	if s.singleReplica {
		old.Ledger, old.digest, old.volatile = next, digest{}, true
	}
	return s.inMemory(old).Err
}

var errForbidden = errors.New("forbidden")

func (s *Store) write(ctx context.Context, old Copy, next ledger.Ledger) error {
	id, api := old.ID, s.api(old.ID.Namespace)
	edition := Edition{
		Serial:  old.edition.Serial + 1,
		Written: timing.Latest(time.Now(), old.created()).UTC().Truncate(time.Second),
	}
	stored := next.Seen(s.stored)
	data, err := Encode(stored, edition)
	if err != nil {
		return fmt.Errorf("writing the ledger, ConfigMap %s: %w", id.Name, err)
	}
	maps.Copy(data, old.others)
	object := &corev1.ConfigMap{Data: data}
	if old.stored == nil {
		object.ObjectMeta = metav1.ObjectMeta{
			Name:   id.Name,
			Labels: s.withLabels(map[string]string{managedByLabel: manager}, stored),
		}
		object, err = api.Create(ctx, object, metav1.CreateOptions{})
	} else {
		object.ObjectMeta = *old.stored
		object.Labels = s.withLabels(object.Labels, stored)
		object, err = api.Update(ctx, object, metav1.UpdateOptions{})
	}
	switch {
	case err == nil:
		s.keep(s.copyOf(id, object, Copy{Ledger: next, edition: edition, digest: digestOf(data[DataKey])}))
		return nil
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err), apierrors.IsNotFound(err) && old.stored != nil:
		return ErrConflict
	case lacksPermission(ctx, s.permissions, permissionFor(id), err):
		s.deny(id)
		return errForbidden
	}
	if refusal := refusalOf(old, err); refusal != nil {
		return refusal
	}
	return fmt.Errorf("writing the ledger, ConfigMap %s: %w", id.Name, err)
}

// lacksPermission reports whether a write failed because the permission is missing. A quota or a policy also answers
// 403, but is no reason to stop storing the ledger in a ConfigMap.
func lacksPermission(ctx context.Context, permissions Permissions, permission kube.Permission, err error) bool {
	if !apierrors.IsForbidden(err) {
		return false
	}
	allowed, err := permissions.Review(ctx, permission)
	return err == nil && !allowed
}

func permissionFor(id ID) kube.Permission {
	permission := kube.Permission{Verbs: "get create update", Resource: "configmaps", Namespace: id.Namespace}
	if id.Cluster != "" {
		permission.Name = id.Name // The Role for a peer names each ledger.
	}
	return permission
}

func (s *Store) deny(id ID) {
	if s.singleReplica {
		s.permissions.RecordDenied(permissionFor(id),
			"ledgers are kept in memory: run one replica only, and a restart forgets claims and pauses")
	} else {
		s.permissions.RecordDenied(permissionFor(id),
			"nothing is restarted, evicted or scaled down, since replicas cannot agree on it")
	}
}

func (s *Store) inMemory(c Copy) Copy {
	if c.ID.Cluster != "" {
		c.Err = cutOff(c.ID, group.NewClusterError(c.ID.Cluster, reason.ClusterForbidden,
			"forbids its use; grant %s there", permissionFor(c.ID)))
	} else if !s.singleReplica {
		c.Err = fmt.Errorf("the ledger, ConfigMap %s, is forbidden and -leader-elect is on; grant %s",
			c.ID.Name, permissionFor(c.ID))
	}
	return s.keep(c)
}
