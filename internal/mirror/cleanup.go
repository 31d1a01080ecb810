package mirror

import (
	"slices"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// observeSize starts a zone's cleanup, from its first pod again, whenever the zone has grown.
func observeSize(cleanup ledger.Cleanup, z *group.Zone) ledger.Cleanup {
	switch {
	case z.AfterUpscaleURL == "" && z.ProblemWith(settings.KeyAfterUpscaleURL) == nil:
		return ledger.Cleanup{}
	case cleanup.Workload == "":
		return ledger.Cleanup{Workload: z.UID, Size: z.Replicas}
	case z.Replicas > cleanup.Size:
		return ledger.Cleanup{Workload: z.UID, Size: z.Replicas, Older: cleanup.Size}
	}
	cleanup.Workload, cleanup.Size, cleanup.Older = z.UID, z.Replicas, min(cleanup.Older, z.Replicas)
	return resetIfFinished(cleanup)
}

// resetIfFinished drops the progress of a cleanup that has no pod left to call.
func resetIfFinished(cleanup ledger.Cleanup) ledger.Cleanup {
	if !cleanup.Unfinished() {
		return ledger.Cleanup{Workload: cleanup.Workload, Size: cleanup.Size}
	}
	return cleanup
}

// planCleanups calls the after-upscale hook on the older pods of zones that have grown. Only one pod of the group
// cleans up at a time.
func planCleanups(in Input, steps []Step) {
	running := slices.IndexFunc(steps, func(step Step) bool {
		return step.Cleanup.Running && step.Zone.AfterUpscaleURL != ""
	})
	for i := range steps {
		step, z := &steps[i], steps[i].Zone
		if !step.Cleanup.Unfinished() || step.Cleanup.Workload != z.UID || z.AfterUpscaleURL == "" ||
			in.Snapshot.LedgerErr != nil {
			continue
		}
		wait := func(cause string) {
			step.Reasons = append(step.Reasons, reason.New(reason.CleaningUp, z.Name, workload.Object(z.Name),
				"the cleanup after the upscale of %s %s", z.Name, cause))
		}
		switch ordinal := z.At(step.Cleanup.Done); {
		case i == running:
			answer := in.Hooks.Pod(settings.KeyAfterUpscaleURL, z, ordinal, z.AfterUpscaleURL)
			if answer.Succeeded {
				step.Cleanup.Done++
				step.Cleanup = resetIfFinished(step.Cleanup)
			} else {
				step.Reasons = append(step.Reasons, answer.Reason(reason.CleaningUp, z, ordinal,
					"is cleaning up after the upscale"))
			}
		case !z.AllReady() || step.Cleanup.Size != z.Replicas || (step.Target.Known && step.Target.Replicas > z.Replicas):
			wait("starts when all its pods are there and Ready")
		case running >= 0:
			wait("follows that of " + steps[running].Zone.Name)
		default:
			running = i
			step.Cleanup.Running = true
			wait("is starting")
		}
	}
}
