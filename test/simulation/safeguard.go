package simulation

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/cluster"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
	"echelon.dev/echelon/internal/podclient"
	"echelon.dev/echelon/internal/rolloutgroup"
	"echelon.dev/echelon/internal/workload"
)

// Safeguard is a mechanism that a history can go without, to show that the checks notice.
// Besides those below, the key of any setting is one: the operator is not shown that setting.
type Safeguard string

const (
	// CompareAndSwap is taken away by an API server that stores any version of a ConfigMap.
	CompareAndSwap Safeguard = "compare-and-swap"
	// LiveConfirmation is taken away by answering the guard from the cache.
	LiveConfirmation Safeguard = "live-confirmation"
	// UIDPrecondition is taken away by an API server that deletes whichever pod has the name.
	UIDPrecondition Safeguard = "uid-precondition"
	// Undo is taken away by dropping the guard's calls that put pods back in service.
	Undo Safeguard = "undo"
	// ZoneList is taken away by making views without the zones that the ledger lists.
	ZoneList Safeguard = "zone-list"
	// CreateGuard is taken away by an API server that sends no creation to the webhook.
	CreateGuard Safeguard = "create-guard"
	// LivenessCheck is taken away by a guard that believes Ready.
	LivenessCheck Safeguard = "liveness"
)

// These are taken away by leaving that field out of the RolloutGroup that the operator is shown.
const (
	QuorumField     Safeguard = "quorum"
	SafeToStopField Safeguard = "safeToStop"
	CaughtUpField   Safeguard = "caughtUp"
	IsLeaderField   Safeguard = "isLeader"
	StepDownField   Safeguard = "stepDown"
)

// The other safeguards of a RolloutGroup.
const (
	// NodeZones is taken away by showing the operator every node in the same topology zone.
	NodeZones Safeguard = "node-zones"
	// ScaleGuard is taken away by an API server that sends no write of a person's replicas to the webhook.
	ScaleGuard Safeguard = "scale-guard"
	// RemovedVoters is taken away by an API server that stores a ledger without its removed voters.
	RemovedVoters Safeguard = "removed-voters"
	// JoiningClaim is taken away by an API server that stores a ledger without the claim of an upscale.
	JoiningClaim Safeguard = "joining-claim"
	// HandOverClaim is taken away by an API server that stores a ledger without the claims of leaders that step down.
	HandOverClaim Safeguard = "hand-over-claim"
	// DryRunMark is taken away by an API server that does not tell the webhook that an eviction is a dry run.
	DryRunMark Safeguard = "dry-run"
	// OutdatedPods is taken away by writing the condition Ready whenever all pods are Ready.
	OutdatedPods Safeguard = "outdated-pods"
)

// The safeguards of an update in place.
const (
	// PodPrecondition is taken away by an API server that stores a patch of a pod whatever its resourceVersion.
	PodPrecondition Safeguard = "pod-precondition"
	// RestartRecord is taken away by storing the record of an update without the containers that are to restart.
	RestartRecord Safeguard = "restart-record"
	// DownRecord is taken away by storing the record of an update without the mark that the pod counts as down.
	DownRecord Safeguard = "down-record"
	// TemplateMetadata is taken away by showing the operator the templates of revisions without their metadata.
	TemplateMetadata Safeguard = "template-metadata"
)

// The safeguards of other kinds.
const (
	// ReserveGuard is taken away by showing the webhook a person's write without its change of the reserved ordinals.
	ReserveGuard Safeguard = "reserve-guard"
	// DeploymentBudget is taken away by showing the operator a Deployment without the label that the budget selects.
	DeploymentBudget Safeguard = "deployment-budget"
)

// The safeguards of growing volumes.
const (
	// ClaimPrecondition is taken away by an API server that stores a patch of a claim whatever its resourceVersion.
	ClaimPrecondition Safeguard = "claim-precondition"
	// ClaimCapacity is taken away by showing the operator each claim with the capacity that it requests.
	ClaimCapacity Safeguard = "claim-capacity"
	// NodeWait is taken away by showing the operator that a file system has waited for its node since long ago.
	NodeWait Safeguard = "node-wait"
	// DeletePrecondition is taken away by an API server that deletes a StatefulSet whatever its resourceVersion.
	DeletePrecondition Safeguard = "delete-precondition"
)

// SharedLedger is taken away by giving each cluster a ledger of its own. The operators still see the zones and pods of
// all clusters.
const SharedLedger Safeguard = "shared-ledger"

// weakenClaims returns the claims without what the history goes without.
func (w *world) weakenClaims(volumes []*workload.Volume) []*workload.Volume {
	for i, v := range volumes {
		weakened := *v
		switch {
		case w.without == ClaimCapacity:
			weakened.Capacity = v.Requested
		case w.without == NodeWait && !v.AwaitsNodeSince.IsZero():
			weakened.AwaitsNodeSince = v.AwaitsNodeSince.Add(-remountAfter)
		}
		volumes[i] = &weakened
	}
	return volumes
}

// shown returns the ordinals that the webhook is told a write asks for.
func (w *world) shown(r *scaleRequest) ordinals {
	if w.without == ReserveGuard && r.by == nil {
		return ordinals{r.to, r.zone.set.reserved}
	}
	return r.next()
}

// weakenRecord returns the record of an update without the part that the history goes without.
func (w *world) weakenRecord(text string) string {
	if text == "" || (w.without != RestartRecord && w.without != DownRecord) {
		return text
	}
	var record workload.UpdateRecord
	must(json.Unmarshal([]byte(text), &record))
	if w.without == RestartRecord {
		record.Restarts = nil
	} else {
		record.Disrupts = false
	}
	weakened, err := json.Marshal(record)
	must(err)
	return string(weakened)
}

type withoutMetadata struct{ cluster.Templates }

func (t withoutMetadata) TemplateOf(ctx context.Context, namespace, name string) (*corev1.PodTemplateSpec, error) {
	template, err := t.Templates.TemplateOf(ctx, namespace, name)
	if err != nil {
		return nil, err
	}
	return &corev1.PodTemplateSpec{Spec: template.Spec}, nil
}

func (w *world) skipsScaleGuard(r *scaleRequest) bool { return w.without == ScaleGuard && r.by == nil }

// dropUnguarded returns a ledger without the part that the history goes without.
func (w *world) dropUnguarded(data map[string]string) map[string]string {
	var drop func(*ledger.Ledger)
	switch w.without {
	case RemovedVoters:
		drop = func(l *ledger.Ledger) {
			for _, z := range w.zones {
				l.Edit(z.name, func(rec *ledger.Record) { rec.RemovedVoters = nil })
			}
		}
	case JoiningClaim:
		drop = func(l *ledger.Ledger) { l.Joining = ledger.Joining{} }
	case HandOverClaim:
		drop = func(l *ledger.Ledger) { l.DropClaims(func(c ledger.Claim) bool { return c.Cause == ledger.HandOver }) }
	default:
		return data
	}
	l, edition, err := ledgerstore.Decode(data)
	must(err)
	drop(&l)
	data, err = ledgerstore.Encode(l, edition)
	must(err)
	return data
}

type readyOnAnyRevision struct{ *cluster.Cluster }

func (c readyOnAnyRevision) WriteStatus(ctx context.Context, g *rolloutgroup.Group, status rolloutgroup.Status) error {
	if status.Ready == status.Replicas {
		meta.FindStatusCondition(status.Conditions, rolloutgroup.ConditionReady).Status = metav1.ConditionTrue
	}
	return c.Cluster.WriteStatus(ctx, g, status)
}

type unconfirmed struct{ *cluster.Cluster }

func (c unconfirmed) Live(_ context.Context, key group.Key, members ...ledger.Member) (*group.Snapshot, error) {
	return c.Snapshot(key, members...), nil
}

type unlisted struct{ *cluster.Cluster }

func (c unlisted) Snapshot(key group.Key, _ ...ledger.Member) *group.Snapshot {
	return c.Cluster.Snapshot(key)
}

func (c unlisted) Live(ctx context.Context, key group.Key, _ ...ledger.Member) (*group.Snapshot, error) {
	return c.Cluster.Live(ctx, key)
}

type neverUndone struct{ *podclient.Client }

func (neverUndone) Cancel(context.Context, *workload.Workload, int, string) error { return nil }

// ownLedgers keeps a group's ledger in the replica's own cluster. It lists the other clusters' zones there and answers
// for their operators, since those clusters would otherwise count as down, and nothing would ever be admitted.
type ownLedgers struct {
	guard.Ledgers
	self   string
	remote []ledger.Member
}

func (proc *process) keepOwnLedgers() {
	own := ownLedgers{Ledgers: proc.guard.Ledgers, self: proc.site.name}
	for _, z := range proc.w.zones {
		if z.site != proc.site {
			seen := workload.Viewpoint{From: z.site.name, To: own.self}.Workload(z.set.trim(proc.skew), namespace)
			own.remote = append(own.remote,
				ledger.Member{ZoneID: ledger.ZoneIDOf(seen.Name), Description: ledger.DescriptionOf(seen)})
		}
	}
	proc.guard.Ledgers = own
}

func (l ownLedgers) Peek(id ledgerstore.ID) (ledgerstore.Copy, bool) {
	c, known := l.Ledgers.Peek(id.In(l.self))
	return l.complete(c), known
}

func (l ownLedgers) Read(ctx context.Context, id ledgerstore.ID) (ledgerstore.Copy, error) {
	c, err := l.Ledgers.Read(ctx, id.In(l.self))
	return l.complete(c), err
}

func (l ownLedgers) complete(c ledgerstore.Copy) ledgerstore.Copy {
	for _, m := range l.remote {
		c.PutMember(m)
	}
	for _, q := range slices.Clone(c.Questions) {
		c.Reply(q, ledger.Answer{})
	}
	return c
}

// relies reports whether the scenario has any use for the safeguard that is taken away.
func (w *world) relies() bool {
	switch w.without {
	case ZoneList, CreateGuard:
		return w.upheaval == zonesVanish
	case LivenessCheck:
		return w.upheaval == nodeDies
	case QuorumField: // With a topologyKey, the group still has a budget.
		return w.quorum && w.topology
	case NodeZones:
		return w.topology
	case ScaleGuard, RemovedVoters:
		return w.quorum && w.scaling == byHand
	case JoiningClaim: // Without faults, a write seldom takes long enough to need its claim.
		return w.quorum && w.scaling == byHand && w.faultRate >= 10
	case DeletePrecondition:
		return w.growsTemplates && !w.offline && w.expansionTrouble == 0 && w.faultRate > 0
	case PodPrecondition, ClaimPrecondition:
		return w.faultRate > 0
	case DownRecord: // A claim covers the first 45 s, and only a resize that is held up takes longer.
		return w.resizeTrouble >= 50 && w.memoryRestarts && w.budget == byZone && w.webhooks
	case SharedLedger: // A dead node would break the rule too, since its cluster is no longer asked.
		return w.spans() && w.upheaval == ""
	case ReserveGuard:
		return w.reserves && w.webhooks
	case DeploymentBudget:
		return w.budgetsDeployment
	case OutdatedPods:
		return w.rolloutGroup
	case SafeToStopField:
		return w.safeToStop != ""
	case CaughtUpField:
		return w.caughtUp != ""
	case IsLeaderField:
		return w.isLeader && !w.stepDown
	case StepDownField, HandOverClaim, DryRunMark:
		return w.stepDown
	}
	return w.hides || !strings.Contains(string(w.without), "/")
}
