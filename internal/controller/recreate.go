package controller

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/kube"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/volume"
	"echelon.dev/echelon/internal/workload"
)

// Copies makes the requests that recreate a workload around its pods. cluster.Copies implements it.
type Copies interface {
	// Candidates names the workloads that an earlier process may have left a copy of.
	Candidates() []types.NamespacedName
	// Read, Workload and Pod ask the API server, and return nil for what does not exist.
	Read(ctx context.Context, namespace, zone string) (*workload.Copy, error)
	Workload(ctx context.Context, namespace, zone string) (*workload.Workload, error)
	Pod(ctx context.Context, namespace, name string) (*workload.Pod, error)

	Store(ctx context.Context, z *group.Zone, earlier *workload.Copy) error
	Orphan(ctx context.Context, stored *workload.Copy) error
	Create(ctx context.Context, stored *workload.Copy) error
	RestoreManagers(ctx context.Context, stored *workload.Copy) error
	Discard(ctx context.Context, stored *workload.Copy) error
}

// knownCopies holds the zones that may have a stored copy, with their groups. It does not depend on a ledger, so
// a zone that its group has forgotten is still created again.
type knownCopies struct {
	mu    sync.Mutex
	zones map[types.NamespacedName]group.Key
}

func (k *knownCopies) put(key group.Key, zone string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.zones == nil {
		k.zones = map[types.NamespacedName]group.Key{}
	}
	k.zones[types.NamespacedName{Namespace: key.Namespace, Name: zone}] = key
}

func (k *knownCopies) drop(key group.Key, zone string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.zones, types.NamespacedName{Namespace: key.Namespace, Name: zone})
}

func (k *knownCopies) of(key group.Key) (zones []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for id, owner := range k.zones {
		if owner == key {
			zones = append(zones, id.Name)
		}
	}
	slices.Sort(zones)
	return zones
}

// findCopies looks for the recreations that an earlier term has left unfinished. Their groups may have no workload, and
// would then never be reconciled. It returns when it has read every candidate, or the context ends.
func (c *Controller) findCopies(ctx context.Context, t *term) {
	if c.Copies == nil || c.Shadow {
		return
	}
	candidates := c.Copies.Candidates()
	for failures := 1; ctx.Err() == nil; failures++ {
		candidates = slices.DeleteFunc(candidates, func(id types.NamespacedName) bool {
			stored, err := c.Copies.Read(ctx, id.Namespace, id.Name)
			forged := errors.Is(err, workload.ErrForged)
			if forged {
				stored = &workload.Copy{Namespace: id.Namespace, Zone: id.Name}
			}
			if stored != nil {
				key := group.KeyOf(stored.StandIn())
				t.copies.put(key, id.Name)
				c.Queue.Add(key)
			}
			return err == nil || forged || errors.Is(err, reason.ErrForbidden)
		})
		if len(candidates) == 0 {
			return
		}
		kube.Sleep(ctx, timing.Backoff(failures, maxBackoff), nil)
	}
}

// recreateWorkloads carries on with the group's recreations, and starts that of the zone that is due, which may be nil.
// It reports whether a stored copy is left.
func (rec *reconciliation) recreateWorkloads(ctx context.Context, due *group.Zone) bool {
	if rec.Copies == nil {
		return false
	}
	key, state, known := rec.snap.Key, &rec.mem.volumes, &rec.mem.term.copies
	unsearched := rec.unsearchedZones()
	zones := slices.AppendSeq(known.of(key), maps.Keys(unsearched))
	if due != nil {
		zones = append(zones, due.Name)
	}
	jobs := map[string]*job{}
	for _, zone := range slices.Compact(slices.Sorted(slices.Values(zones))) {
		j := state.recreations[zone]
		if j == nil {
			j = &job{}
		}
		jobs[zone] = j
		if j.due(time.Now()) {
			err := rec.recreate(ctx, zone, due)
			j.end(rec.explainRecreation(zone, due, err), volume.ReportedOn(rec.snap, zone), "recreating "+zone, maxBackoff)
			if seen, searching := unsearched[zone]; searching && j.failures == 0 {
				state.searched[zone] = seen
			}
			if errors.Is(err, workload.ErrChanged) && j.retryAt.IsZero() {
				rec.Queue.Add(key) // The change may be of a ConfigMap, which nothing watches.
			}
		}
		rec.reportRecreation(zone, j)
	}
	state.recreations = jobs
	return len(known.of(key)) > 0
}

// zoneState is what changes of a zone at the steps of a recreation.
type zoneState struct {
	uid     types.UID
	absence ledger.Absence
}

// unsearchedZones returns the zones that may have a copy which findCopies has not found: one whose pods are gone, or
// one that a replica has stored after it lost the Lease. Each state of a zone is searched once.
func (rec *reconciliation) unsearchedZones() map[string]zoneState {
	unsearched, searched := map[string]zoneState{}, map[string]zoneState{}
	for _, z := range slices.Concat(rec.snap.Zones, rec.snap.Absent) {
		current := zoneState{z.UID, z.Absence}
		if last, found := rec.mem.volumes.searched[z.Name]; found && last == current {
			searched[z.Name] = current
		} else if z.Absence != "" || (z.GrowVolumes && len(z.VolumeSizes) > 0) {
			unsearched[z.Name] = current
		}
	}
	rec.mem.volumes.searched = searched
	return unsearched
}

// recreate takes the steps of one recreation that need no waiting. It reads everything anew before each of them.
func (rec *reconciliation) recreate(ctx context.Context, zone string, due *group.Zone) error {
	key, known := rec.snap.Key, &rec.mem.term.copies
	const longestRun = 4 // store, orphan, create, finish
	for range longestRun {
		r, err := rec.readRecreation(ctx, zone, due)
		if err != nil {
			return err
		}
		if r.Copy == nil {
			known.drop(key, zone)
		} else {
			known.put(key, zone)
		}
		switch r.Next() {
		case volume.Wait:
			return nil
		case volume.Abandon:
			return volume.CopyLeft(volume.ReportedOn(rec.snap, zone), zone, volume.PodsAreGone)
		case volume.Store:
			err = rec.Copies.Store(ctx, due, r.Copy)
		case volume.Orphan:
			err = rec.Copies.Orphan(ctx, r.Copy)
		case volume.Create:
			err = rec.Copies.Create(ctx, r.Copy)
		case volume.Finish:
			err = rec.finishRecreation(ctx, r)
		case volume.Discard:
			err = rec.Copies.Discard(ctx, r.Copy)
		}
		if err != nil {
			return err
		}
	}
	rec.Queue.Add(key)
	return nil
}

func (rec *reconciliation) readRecreation(
	ctx context.Context, zone string, due *group.Zone,
) (r volume.Recreation, err error) {
	namespace, chosen := rec.snap.Namespace, due != nil && due.Name == zone
	if r.Copy, err = rec.Copies.Read(ctx, namespace, zone); err != nil || (r.Copy == nil && !chosen) {
		return r, err
	}
	if r.Workload, err = rec.Copies.Workload(ctx, namespace, zone); err != nil {
		return r, err
	}
	if w := r.Workload; w != nil || r.Copy == nil {
		r.Due = chosen && w != nil && w.UID == due.UID && w.ResourceVersion == due.ResourceVersion
		return r, nil
	}
	for _, name := range slices.Sorted(maps.Keys(r.Copy.Pods)) {
		pod, err := rec.Copies.Pod(ctx, namespace, name)
		if err != nil || volume.Survives(r.Copy, pod) {
			r.Pods = []*workload.Pod{pod}
			return r, err
		}
	}
	return r, nil
}

func (rec *reconciliation) finishRecreation(ctx context.Context, r volume.Recreation) error {
	if err := rec.Copies.RestoreManagers(ctx, r.Copy); err != nil {
		return err
	}
	if err := rec.Copies.Discard(ctx, r.Copy); err != nil {
		return err
	}
	w := r.Workload
	rec.Reporter.Announce(w, reason.New(reason.Recreated, w.Name, workload.Object(w.Name),
		"%s exists again, and its claim templates have %s", workload.Describe(w.Name), w.TemplateSizes))
	rec.Queue.Add(rec.snap.Key) // The next zone may go.
	return nil
}

// explainRecreation turns the error of a recreation into a reason.
func (rec *reconciliation) explainRecreation(zone string, due *group.Zone, err error) error {
	z, reportedOn := rec.snap.Zone(zone), volume.ReportedOn(rec.snap, zone)
	known := slices.Contains(rec.mem.term.copies.of(rec.snap.Key), zone)
	searching := !known && (due == nil || due.Name != zone)
	switch _, explained := errors.AsType[*reason.Reason](err); {
	case err == nil, explained, errors.Is(err, workload.ErrChanged), errors.Is(err, context.Canceled):
		return err
	case z == nil && errors.Is(err, workload.ErrForged):
		return volume.CopyLeft(reportedOn, zone, err.Error())
	case searching && (errors.Is(err, reason.ErrForbidden) || errors.Is(err, workload.ErrForged)):
		return nil
	case searching:
		return err
	case z != nil && !known && errors.Is(err, reason.ErrForbidden):
		// Without the permissions the claims have grown all the same, so the group is not held up.
		why := volume.TemplateOutdated(z, "is left out: "+err.Error())
		why.Advisory, why.Private = true, true
		return why
	}
	return reason.New(reason.RecreationFailed, reportedOn, workload.Object(zone),
		"%s cannot be recreated with larger claim templates: %v", workload.Describe(zone), err)
}

// reportRecreation reports the last failure of a recreation, in place of what the plan says of it.
func (rec *reconciliation) reportRecreation(zone string, j *job) {
	state := &rec.mem.volumes
	if j.reason != nil {
		rec.reasons = slices.DeleteFunc(rec.reasons, j.reason.Same)
	}
	if j.reason != nil && j.reason.Code == reason.TemplateOutdated {
		// The zones that would follow lack the same permission.
		for i, r := range rec.reasons {
			if z := rec.snap.Zone(r.Zone); r.Code == reason.TemplateOutdated && z != nil {
				rec.reasons[i] = volume.TemplateOutdated(z, "is left out, like that of "+zone)
				rec.reasons[i].Advisory, rec.reasons[i].Private = true, true
			}
		}
	}
	rec.reportJob(j)
	if j.reason == nil || len(rec.snap.Zones) > 0 || state.reported[zone] == j.reason.Message {
		return
	}
	// A group without zones has no status, and the Reporter leaves it out.
	if state.reported == nil {
		state.reported = map[string]string{}
	}
	state.reported[zone] = j.reason.Message
	gone := workload.Copy{Namespace: rec.snap.Namespace, Zone: zone}
	if !rec.snap.Ungrouped {
		gone.Group = rec.snap.Name
	}
	rec.Reporter.Announce(gone.StandIn(), j.reason)
}
