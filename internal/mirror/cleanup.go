package mirror

import (
	"cmp"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// observeSize starts a zone's cleanup, from its first pod again, whenever the zone has grown.
func observeSize(cleanup ledger.Cleanup, z *group.Zone) ledger.Cleanup {
	next, before := ledger.Cleanup{Workload: z.UID, Size: z.Replicas, Ordinals: z.Ordinals}, ordinalsOf(cleanup, z)
	switch {
	case z.AfterUpscaleURL == "" && z.ProblemWith(settings.KeyAfterUpscaleURL) == nil:
		return ledger.Cleanup{}
	case cleanup.Workload == "":
		return next
	case z.Replicas > cleanup.Size:
		next.Older = z.Recount(before, cleanup.Size)
	default:
		next.Older, next.Done = z.Recount(before, cleanup.Older), z.Recount(before, cleanup.Done)
		next.Running = cleanup.Running
	}
	return resetIfFinished(next)
}

// ordinalsOf returns the ordinals whose pods a cleanup counts. The first release did not store them.
func ordinalsOf(cleanup ledger.Cleanup, z *group.Zone) workload.Ordinals {
	return cmp.Or(cleanup.Ordinals, z.Ordinals)
}

// resetIfFinished drops the progress of a cleanup that has no pod left to call.
func resetIfFinished(cleanup ledger.Cleanup) ledger.Cleanup {
	if !cleanup.Unfinished() {
		return ledger.Cleanup{Workload: cleanup.Workload, Size: cleanup.Size, Ordinals: cleanup.Ordinals}
	}
	return cleanup
}

// CleanupChange is progress in the cleanup that follows a zone's upscale.
type CleanupChange struct {
	Zone *group.Zone
	next ledger.Cleanup
	// planned is the records that the change was planned on.
	planned map[string]ledger.Record
}

// Record stores the progress, unless this zone's cleanup or the one that runs has changed since it was planned.
func (c CleanupChange) Record(snap *group.Snapshot, _ time.Time) error {
	for zone, record := range snap.Ledger.Zones {
		if record.Cleanup != c.planned[zone].Cleanup && (zone == c.Zone.Name || record.Cleanup.Running) {
			return nil
		}
	}
	snap.Ledger.Edit(c.Zone.Name, func(rec *ledger.Record) { rec.Cleanup = c.next })
	return nil
}

// addCleanups calls the after-upscale hook on the older pods of zones that have grown. Only one pod of the group
// cleans up at a time.
func (plan *Plan) addCleanups(snap *group.Snapshot, targets map[string]Target) {
	records := snap.Ledger.Zones
	zones := snap.Present()
	running := slices.IndexFunc(zones, func(z *group.Zone) bool {
		return records[z.Name].Cleanup.Running && z.AfterUpscaleURL != ""
	})
	for i, z := range snap.Zones {
		cleanup, target := records[z.Name].Cleanup, targets[z.Name]
		if !cleanup.Unfinished() || cleanup.Workload != z.UID || z.AfterUpscaleURL == "" || snap.LedgerErr != nil {
			continue
		}
		wait := func(cause string) {
			plan.Reasons = append(plan.Reasons, reason.New(reason.CleaningUp, z.Name, workload.Object(z.Name),
				"the cleanup after the upscale of %s %s", z.Name, cause))
		}
		switch ordinal := ordinalsOf(cleanup, z).At(cleanup.Done); {
		case i == running:
			answer := plan.Calls.AskPod(settings.KeyAfterUpscaleURL, z, ordinal, z.AfterUpscaleURL)
			if answer.Succeeded {
				cleanup.Done++
			} else {
				plan.Reasons = append(plan.Reasons, answer.Reason(reason.CleaningUp, z, ordinal,
					"is cleaning up after the upscale"))
			}
		case !z.AllReady() || cleanup.Size != z.Replicas || (target.Known && target.Replicas > z.Replicas):
			wait("starts when all its pods are there and Ready")
		case running >= 0:
			wait("follows that of " + zones[running].Name)
		default:
			running, cleanup.Running = i, true
			wait("is starting")
		}
		if cleanup != records[z.Name].Cleanup {
			plan.Cleanups = append(plan.Cleanups, CleanupChange{z, resetIfFinished(cleanup), records})
		}
	}
}
