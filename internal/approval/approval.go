// Package approval proves that Echelon's webhook has approved the spec of a RolloutGroup.
//
// A check with a command or a Secret uses the operator's permissions. So it runs only if its author had those
// permissions too, which only the webhook can find out. The webhook signs the spec with a key that the operator keeps
// in its own namespace, and stores the signature beside the RolloutGroup.
package approval

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload"
)

const (
	secretKey    = "key"
	configMapKey = "signatures"
	// maxSignatures bounds a group's signatures. There are several, since a write can still fail after its review.
	maxSignatures = 5
)

// Approvals is safe for concurrent use.
type Approvals struct {
	Core coreclient.CoreV1Interface
	// Home and SecretName say where the key is.
	Home, SecretName string
	// Labels go on the ConfigMaps.
	Labels map[string]string

	// verified holds the digest that was last found approved, by namespace and group.
	verified sync.Map
}

type digest = [sha256.Size]byte

// ConfigMapName names the ConfigMap with a group's signatures.
func ConfigMapName(group string) string { return "echelon-" + group + ".approval" }

// Record approves a spec. It keeps the approval of the stored version, which may be nil, in case the write fails.
func (a *Approvals) Record(ctx context.Context, next, stored *rolloutgroup.Group) error {
	key, err := a.key(ctx, true)
	if err != nil {
		return err
	}
	signature, inForce := sign(key, next.Digest), ""
	if stored != nil {
		inForce = sign(key, stored.Digest)
	}
	configMaps, name := a.Core.ConfigMaps(next.Namespace), ConfigMapName(next.Name)
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err = retry.OnError(retry.DefaultRetry, raced, func() error {
		object, err := configMaps.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			_, err = configMaps.Create(ctx, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: name, Labels: a.Labels}, Data: map[string]string{configMapKey: signature},
			}, metav1.CreateOptions{FieldManager: workload.FieldManager})
			return err
		}
		if err != nil {
			return err
		}
		earlier := strings.Fields(object.Data[configMapKey])
		if slices.Contains(earlier, signature) {
			return nil
		}
		if i := slices.Index(earlier, inForce); i >= 0 {
			earlier[0], earlier[i] = earlier[i], earlier[0]
		}
		signatures := append([]string{signature}, earlier[:min(len(earlier), maxSignatures-1)]...)
		object.Data = map[string]string{configMapKey: strings.Join(signatures, "\n")}
		_, err = configMaps.Update(ctx, object, metav1.UpdateOptions{FieldManager: workload.FieldManager})
		return err
	})
	if err != nil {
		return fmt.Errorf("storing ConfigMap %s: %w", name, err)
	}
	return nil
}

// Verify returns an error unless the spec that a check is part of has been approved.
func (a *Approvals) Verify(ctx context.Context, namespace string, check *rolloutgroup.Check) error {
	id := [2]string{namespace, check.Group}
	if last, _ := a.verified.Load(id); last == check.Digest {
		return nil
	}
	object, err := a.Core.ConfigMaps(namespace).Get(ctx, ConfigMapName(check.Group), metav1.GetOptions{})
	var key []byte
	if err == nil {
		key, err = a.key(ctx, false)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("its approval cannot be read: %w", err)
	}
	matches := func(signature string) bool { return hmac.Equal([]byte(signature), []byte(sign(key, check.Digest))) }
	if err != nil || !slices.ContainsFunc(strings.Fields(object.Data[configMapKey]), matches) {
		return fmt.Errorf("exec and secretName need a spec that Echelon's webhook has approved; with the webhook "+
			"installed, run kubectl annotate --overwrite rolloutgroup %s approved-at=$(date +%%s)", check.Group)
	}
	a.verified.Store(id, check.Digest)
	return nil
}

func sign(key []byte, spec digest) string {
	mac := hmac.New(sha256.New, key)
	mac.Write(spec[:])
	return hex.EncodeToString(mac.Sum(nil))
}

// key reads the key each time, so that all replicas agree after the Secret was replaced.
func (a *Approvals) key(ctx context.Context, create bool) ([]byte, error) {
	secrets := a.Core.Secrets(a.Home)
	secret, err := secrets.Get(ctx, a.SecretName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) && create {
		secret, err = secrets.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: a.SecretName, Labels: a.Labels}, Immutable: new(true),
			Data: map[string][]byte{secretKey: []byte(rand.Text() + rand.Text())},
		}, metav1.CreateOptions{FieldManager: workload.FieldManager})
		if apierrors.IsAlreadyExists(err) {
			return a.key(ctx, false)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("getting the key from Secret %s/%s: %w", a.Home, a.SecretName, err)
	}
	if len(secret.Data[secretKey]) < sha256.Size {
		return nil, fmt.Errorf("the entry %q of Secret %s/%s is shorter than %d bytes; delete the Secret to get a new one",
			secretKey, a.Home, a.SecretName, sha256.Size)
	}
	return secret.Data[secretKey], nil
}
