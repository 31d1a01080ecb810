package volume

import (
	"cmp"
	"slices"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

const (
	// RestartAfter is how long a running pod's node gets to grow a file system, before the pod is restarted.
	RestartAfter = 5 * time.Minute
	// returnWithin is how long after such a restart a claim without a pod is expected to get one again.
	returnWithin = 2 * time.Minute
)

// stage is how far a claim has got towards its size.
type stage uint8

const (
	// due means that the size has yet to be requested.
	due stage = iota
	// expanding means that the driver has yet to grow the volume.
	expanding
	// awaitingNode means that a pod has the volume, and that the file system has yet to grow. That may be to an earlier
	// size, since the resizer begins on the next only when the node has finished.
	awaitingNode
	failed
	done
)

// claim is a bound claim of a zone, with the size that it should have.
type claim struct {
	*workload.Volume
	wanted  settings.VolumeSize
	ordinal int
	// pod is nil unless a pod mounts the claim, or is about to.
	pod   *workload.Pod
	stage stage
}

// claimsOf returns the bound claims of a template in the order of their ordinals, retained ones included. A claim that
// is not bound cannot grow, and follows once it is.
func (in Input) claimsOf(z *group.Zone, wanted settings.VolumeSize) (claims []claim) {
	for _, v := range in.Volumes {
		ordinal, made := z.OrdinalOfVolume(wanted.Template, v.Name)
		if !made || !v.Bound {
			continue
		}
		c := claim{Volume: v, wanted: wanted, ordinal: ordinal}
		if pod := z.AnyPod(ordinal); pod != nil && !pod.Finished() && !pod.Unschedulable {
			c.pod = pod
		}
		c.stage = c.stageNow(z.Wants(ordinal) && in.Now.Before(in.RestartDueAt.Add(returnWithin)))
		claims = append(claims, c)
	}
	slices.SortFunc(claims, func(a, b claim) int { return cmp.Compare(a.ordinal, b.ordinal) })
	return claims
}

func (c claim) stageNow(podMayReturn bool) stage {
	size := c.wanted.Bytes
	switch {
	case c.Capacity.Bytes >= size:
		return done
	case c.Requested.Bytes < size:
		return due
	case c.Failure != "" && c.Requested.Bytes > size:
		return due // Kubernetes lets a request that has failed be lowered, down to just above the capacity.
	case c.Failure != "":
		return failed
	case c.AwaitsNodeSince.IsZero():
		return expanding
	case c.pod == nil && !podMayReturn:
		return done // The file system grows when a pod next mounts it.
	}
	return awaitingNode
}

// proves reports whether the claim shows that its template's claims can have the size. One that waits for its next
// mount may have got no further than an earlier size.
func (c claim) proves() bool {
	reached := max(c.Capacity.Bytes, cmp.Or(c.Allocated.Bytes, c.Requested.Bytes))
	return c.stage == done && reached >= c.wanted.Bytes
}

// tooLarge reports whether the claim would have to shrink to have the size.
func (c claim) tooLarge() bool { return min(c.Requested.Bytes, c.Capacity.Bytes) > c.wanted.Bytes }

// restartHelps reports whether the claim's pod mounted it before the volume grew. The UID does not depend on the
// driver's clock, and the time covers a pod that was replaced while the volume grew.
func (c claim) restartHelps() bool {
	return c.pod.UID == c.MountedBy || !c.pod.Created.After(c.AwaitsNodeSince)
}

// nodeDeadline is when the node of the claim's pod has had its time.
func (c claim) nodeDeadline() time.Time {
	if c.restartHelps() && c.pod.Ran {
		return c.AwaitsNodeSince.Add(RestartAfter)
	}
	return timing.Latest(c.pod.Created, c.pod.AcceptedAt).Add(RestartAfter)
}

// canaryRank is lowest for the claim whose growth shows the most: one whose pod runs.
func (c claim) canaryRank() int {
	switch {
	case c.pod == nil:
		return 2
	case c.pod.Up():
		return 0
	}
	return 1
}

func (c claim) object() string { return "persistentvolumeclaim/" + c.Name }

func (c claim) growth() workload.VolumeGrowth {
	growth := workload.VolumeGrowth{Volume: c.Volume, To: c.wanted.Size}
	if c.pod != nil {
		growth.MountedBy = c.pod.UID
	}
	return growth
}

func at(claims []claim, stages ...stage) []claim {
	return slices.DeleteFunc(slices.Clone(claims), func(c claim) bool { return !slices.Contains(stages, c.stage) })
}

// Progress is how far the claims of one template have got.
type Progress struct {
	Template string `json:"template"`
	Size     string `json:"size"`
	// Claims counts those that are bound, and Grown those of them that have the size or get it when they are mounted.
	Claims int `json:"claims"`
	Grown  int `json:"grown"`
}

// Progress returns an entry for each size that the zone asks for. It returns none if the claims are unknown.
func (in Input) Progress(z *group.Zone) (all []Progress) {
	if !in.Known || z.HasMistakeIn(settings.KeyVolumeSize) {
		return nil
	}
	for _, wanted := range z.VolumeSizes {
		claims := in.claimsOf(z, wanted)
		all = append(all, Progress{wanted.Template, wanted.Text, len(claims), len(at(claims, done))})
	}
	return all
}
