package simulation

import (
	"context"
	"maps"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
)

const trackerName = "zone-tracker"

type configMap struct {
	version          int
	uid              types.UID
	created, written time.Time
	data             map[string]string
}

func (m configMap) render(name string, skew time.Duration) *corev1.ConfigMap {
	meta := metav1.ObjectMeta{
		Name: name, UID: m.uid, ResourceVersion: strconv.Itoa(m.version), CreationTimestamp: seenBy(skew, m.created),
	}
	return &corev1.ConfigMap{ObjectMeta: meta, Data: shiftData(m.data, -skew)}
}

func shiftData(data map[string]string, by time.Duration) map[string]string {
	shifted := maps.Clone(data)
	for key, text := range data {
		shifted[key] = shiftTimes(text, by)
	}
	return shifted
}

type configMapClient struct {
	proc *process
	site *site
}

func (c configMapClient) Get(ctx context.Context, name string, _ metav1.GetOptions) (*corev1.ConfigMap, error) {
	return read(addressed(ctx, c.site), c.proc, "get configmap", name, func() (*corev1.ConfigMap, error) {
		if stored, exists := c.proc.w.configMaps[c.site.qualify(name)]; exists {
			return stored.render(name, c.proc.skew), nil
		}
		return nil, errNotFound
	})
}

func (c configMapClient) Create(
	ctx context.Context, object *corev1.ConfigMap, _ metav1.CreateOptions,
) (*corev1.ConfigMap, error) {
	return c.store(ctx, object, "0", apierrors.NewAlreadyExists(corev1.Resource("configmaps"), object.Name))
}

func (c configMapClient) Update(
	ctx context.Context, object *corev1.ConfigMap, _ metav1.UpdateOptions,
) (*corev1.ConfigMap, error) {
	return c.store(ctx, object, object.ResourceVersion, errConflict)
}

func (c configMapClient) store(
	ctx context.Context, object *corev1.ConfigMap, version string, conflict error,
) (*corev1.ConfigMap, error) {
	proc, w, name, data := c.proc, c.proc.w, object.Name, shiftData(object.Data, c.proc.skew)
	ctx, key := addressed(ctx, c.site), c.site.qualify(name)
	return request(ctx, proc, apiWrite, "store configmap", name, func(*call) (*corev1.ConfigMap, error) {
		if stale(version, w.configMaps[key].version) && w.without != CompareAndSwap {
			w.count(proc.name, "meets a conflict on", key)
			return nil, conflict
		}
		data = w.dropUnguarded(data)
		stored, exists := w.configMaps[key]
		if !exists {
			stored = configMap{uid: w.nextUID(), created: w.now}
		}
		stored.version, stored.written, stored.data = w.nextVersion(), w.now, data
		w.configMaps[key], w.backups[key] = stored, append(w.backups[key], stored)
		w.noteDetail(proc.name, "stores", key, data[ledgerstore.DataKey])
		w.announceLedger(c.site)
		return w.configMaps[key].render(name, proc.skew), nil
	})
}

// ledgerOf returns the ConfigMap that holds the ledger of a zone's group.
func (w *world) ledgerOf(z *zone) configMap { return w.ledgerIn(w.firstSite(), z) }

func (w *world) ledgerIn(s *site, z *zone) configMap {
	return w.configMaps[s.qualify(ledgerstore.OfGroup(z.key()).Name)]
}

// storedLedger returns the ledger of the first zone's group.
func (w *world) storedLedger() ledger.Ledger {
	l, _, _ := ledgerstore.Decode(w.ledgerOf(w.zones[0]).data)
	return l
}
