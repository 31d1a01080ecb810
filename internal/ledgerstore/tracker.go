package ledgerstore

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
)

// Tracker is rollout-operator's zone tracker: one ConfigMap per namespace with each StatefulSet's last downscale.
// Echelon honours it and keeps it current, so that a pause between zones survives a switch of operator in either
// direction.
type Tracker struct {
	api         func(namespace string) ConfigMaps
	permissions Permissions
	name        string

	mu     sync.Mutex
	copies map[string]map[string]group.Tracked // by namespace
}

type trackerEntry struct {
	LastDownscaled string `json:"lastDownscaled"`
}

// NewTracker uses the ConfigMap of that name.
func NewTracker(api func(namespace string) ConfigMaps, permissions Permissions, name string) *Tracker {
	return &Tracker{api: api, permissions: permissions, name: name, copies: map[string]map[string]group.Tracked{}}
}

// Peek returns the entries as they were last read, without a request.
func (t *Tracker) Peek(namespace string) map[string]group.Tracked {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.copies[namespace]
}

const withoutTracker = "the zone tracker is not used; downscales are recorded in the annotation " +
	settings.KeyLastDownscale

func (t *Tracker) permission(verbs, namespace string) kube.Permission {
	return kube.Permission{Verbs: verbs, Resource: "configmaps", Namespace: namespace, Name: t.name}
}

// Read gets the entries from the API server. A tracker that is absent or forbidden has none.
func (t *Tracker) Read(ctx context.Context, namespace string) (map[string]group.Tracked, error) {
	entries := map[string]group.Tracked{}
	if permission := t.permission("get", namespace); !t.permissions.Missing(ctx, permission) {
		switch object, err := t.api(namespace).Get(ctx, t.name, metav1.GetOptions{}); {
		case apierrors.IsForbidden(err):
			t.permissions.RecordDenied(permission, withoutTracker)
		case apierrors.IsNotFound(err):
		case err != nil:
			return nil, fmt.Errorf("reading the zone tracker, ConfigMap %s: %w", t.name, err)
		default:
			for zone, text := range object.Data {
				entries[zone] = t.parse(zone, text)
			}
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.copies[namespace] = entries
	return entries, nil
}

func (t *Tracker) parse(zone, text string) (tracked group.Tracked) {
	var entry trackerEntry
	err := json.Unmarshal([]byte(text), &entry)
	if err == nil && entry.LastDownscaled != "" {
		tracked.At, err = time.Parse(time.RFC3339, entry.LastDownscaled)
	}
	if err != nil {
		tracked.Err = fmt.Errorf(
			`key %s of ConfigMap %s: %q is not of the form {"lastDownscaled":"2026-01-02T15:04:05Z"}; correct or remove the key`,
			zone, t.name, display.Truncate(text))
	}
	return tracked
}

// Write stores a zone's last downscale, unless a later one is stored. It leaves the other keys as they are.
// If the permission is missing, it returns reason.ErrForbidden.
func (t *Tracker) Write(ctx context.Context, namespace, zone string, at time.Time) error {
	permission := t.permission("get update", namespace)
	if t.permissions.Missing(ctx, permission) {
		return reason.ErrForbidden
	}
	entry, err := json.Marshal(trackerEntry{display.Time(at)})
	if err != nil {
		return err
	}
	api := t.api(namespace)
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err = retry.OnError(retry.DefaultRetry, raced, func() error {
		object, err := api.Get(ctx, t.name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			_, err = api.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: t.name},
				Data: map[string]string{zone: string(entry)}}, metav1.CreateOptions{})
			return err
		}
		if err != nil || t.parse(zone, object.Data[zone]).At.After(at) {
			return err
		}
		if object.Data == nil {
			object.Data = map[string]string{}
		}
		object.Data[zone] = string(entry)
		_, err = api.Update(ctx, object, metav1.UpdateOptions{})
		return err
	})
	if lacksPermission(ctx, t.permissions, permission, err) {
		t.permissions.RecordDenied(permission, withoutTracker)
		return reason.ErrForbidden
	}
	if err != nil {
		return fmt.Errorf("writing the zone tracker, ConfigMap %s: %w", t.name, err)
	}
	return nil
}
