package ledger

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// Membership is the section that says which zones the group has. It is edited by ledgersync.
type Membership struct {
	// Members lists the group's zones, and the zones that share a budget with them, in name order.
	Members []Member `json:"members,omitempty"`
	Hold    Hold     `json:"hold,omitzero"`
	// Orphaned is the time since which the StatefulSet of a pod in Decommission or CatchUps has neither existed in the
	// group nor been listed in Members.
	Orphaned time.Time `json:"orphaned,omitzero"`
}

// KindStatefulSet is the kind of a StatefulSet, as resource.group.
const KindStatefulSet = "statefulsets.apps"

// ZoneID says which object a zone is. Cluster and Namespace are empty where they are the ledger's own,
// so that a backup of the ledger can be restored elsewhere.
type ZoneID struct {
	Cluster   string `json:"cluster,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// ZoneIDOf identifies the zone of that name, in the ledger's own namespace.
func ZoneIDOf(zone string) ZoneID {
	resource, object := workload.SplitZoneName(workload.WithoutCluster(zone))
	return ZoneID{Cluster: workload.ClusterOf(zone), Kind: resource.String(), Name: object}
}

// Zone returns the zone's name within its namespace.
func (id ZoneID) Zone() string {
	return workload.Viewpoint{From: id.Cluster}.Name(workload.ZoneName(schema.ParseGroupResource(id.Kind), id.Name))
}

// AllZonesOf identifies the placeholder that stands for the zones of a cluster of which nothing has been recorded.
func AllZonesOf(cluster string) ZoneID {
	return ZoneID{Cluster: cluster, Kind: KindStatefulSet, Name: "*"}
}

// IsPlaceholder reports whether the ID is one that AllZonesOf returns.
func (id ZoneID) IsPlaceholder() bool { return id == AllZonesOf(id.Cluster) }

// IsLocal reports whether the zone is in the ledger's own cluster and namespace.
func (id ZoneID) IsLocal() bool { return id.Cluster == "" && id.Namespace == "" }

// Absence says why a zone that the ledger lists is not in the group any more.
type Absence string

// The ways in which a zone becomes absent.
const (
	// Deleted is a zone whose StatefulSet does not exist.
	Deleted Absence = "deleted"
	// Relabelled is a zone whose StatefulSet has other labels now.
	Relabelled Absence = "relabelled"
	// Unseen is a zone in another cluster that cannot be read or relied on. It is never stored.
	Unseen Absence = "unseen"
)

// RememberFor is the longest time for which an absent zone counts.
const RememberFor = 24 * time.Hour

// Member is the ledger's entry for a zone. It holds what the rules need once the StatefulSet is gone.
type Member struct {
	ZoneID
	// Outside marks a zone of another group, which is listed because it shares a budget with this one.
	Outside bool `json:"outside,omitempty"`
	// Created is when the first StatefulSet of this name was created.
	Created time.Time `json:"created,omitzero"`
	// FormerEnd is one past the highest ordinal of an earlier, larger StatefulSet of this name. The volumes of those
	// ordinals hold data, even if their pods are new.
	FormerEnd int `json:"formerEnd,omitempty"`
	// HasRolloutGroup means that the group had a RolloutGroup when those could last be read.
	HasRolloutGroup bool `json:"hasRolloutGroup,omitempty"`
	// MovedAt is when the zone's record was last started anew because the ledger had moved to another cluster.
	MovedAt time.Time `json:"movedAt,omitzero"`
	Description
	workload.Progress

	Absence     Absence   `json:"departure,omitempty"`
	AbsentSince time.Time `json:"departedAt,omitzero"`
	// Forgotten means that the zone no longer counts. Its entry stays until the pause between zones and
	// the soak that it began are over.
	Forgotten bool `json:"forgotten,omitempty"`
}

// Equal reports whether two entries are the same. Every reconcile calls it for each zone.
func (m Member) Equal(o Member) bool {
	return m.ZoneID == o.ZoneID && m.Outside == o.Outside && m.Created.Equal(o.Created) &&
		m.FormerEnd == o.FormerEnd && m.HasRolloutGroup == o.HasRolloutGroup && m.equal(o.Description) &&
		m.Progress == o.Progress && m.Absence == o.Absence && m.MovedAt.Equal(o.MovedAt) &&
		m.AbsentSince.Equal(o.AbsentSince) && m.Forgotten == o.Forgotten
}

// Description is a StatefulSet as it was last seen.
type Description struct {
	UID        types.UID       `json:"uid,omitempty"`
	Labels     workload.Labels `json:"labels,omitempty"`
	Selector   workload.Labels `json:"selector,omitempty"`
	Unnumbered bool            `json:"unnumbered,omitempty"`
	workload.Ordinals
	MinReady time.Duration `json:"minReady,omitempty"`

	Mirror        settings.Ref     `json:"mirror,omitzero"`
	Share         settings.Decimal `json:"share,omitempty"`
	Leader        string           `json:"leader,omitempty"`
	ZonePause     time.Duration    `json:"zonePause,omitempty"`
	LastDownscale time.Time        `json:"lastDownscale,omitzero"`

	Order       int           `json:"order,omitempty"`
	Soak        time.Duration `json:"soak,omitempty"`
	HealthQuery bool          `json:"healthQuery,omitempty"`
	// AfterRestart means that the zone has an after-restart hook.
	AfterRestart bool `json:"afterRestart,omitempty"`
}

func (d Description) equal(o Description) bool {
	return d.UID == o.UID && slices.Equal(d.Labels, o.Labels) && slices.Equal(d.Selector, o.Selector) &&
		d.Unnumbered == o.Unnumbered && d.Ordinals == o.Ordinals && d.MinReady == o.MinReady &&
		d.Mirror == o.Mirror && d.Share == o.Share && d.Leader == o.Leader &&
		d.ZonePause == o.ZonePause && d.LastDownscale.Equal(o.LastDownscale) &&
		d.Order == o.Order && d.Soak == o.Soak && d.HealthQuery == o.HealthQuery && d.AfterRestart == o.AfterRestart
}

// DescriptionOf returns what the ledger keeps of a StatefulSet.
func DescriptionOf(w *workload.Workload) Description {
	return Description{
		UID: w.UID, Labels: w.Labels, Selector: w.Selector, Ordinals: w.Ordinals, MinReady: w.MinReady,
		Mirror: w.Mirror, Share: w.Share, Leader: w.Leader, ZonePause: w.ZonePause, LastDownscale: w.LastDownscale.UTC(),
		Unnumbered: w.Unnumbered,
		Order:      w.Order, Soak: w.Soak, HealthQuery: w.HealthQuery != "", AfterRestart: w.HasAfterRestartHook(),
	}
}

// StandIn returns a stand-in for the StatefulSet of an absent zone.
func (m Member) StandIn(namespace string) *workload.Workload {
	return &workload.Workload{
		Namespace: namespace, Name: m.Zone(), UID: m.UID, Created: m.Created, Labels: m.Labels, Selector: m.Selector,
		Ordinals: m.Ordinals, StatusReplicas: m.Replicas, MinReady: m.MinReady, Unnumbered: m.Unnumbered,
		Settings: settings.Settings{
			Group: m.Labels.Map()[settings.KeyGroup], MaxUnavailable: settings.Amount{Value: 1},
			Mirror: m.Mirror, Leader: m.Leader, ZonePause: m.ZonePause, LastDownscale: m.LastDownscale,
			Sizing: settings.Sizing{Share: m.Share}, Pacing: settings.Pacing{Order: m.Order, Soak: m.Soak},
		},
	}
}

// Member returns the entry of a StatefulSet in the ledger's own namespace, and whether there is one.
func (l *Ledger) Member(name string) (Member, bool) {
	if i := l.memberIndex(ZoneIDOf(name)); i >= 0 {
		return l.Members[i], true
	}
	return Member{ZoneID: ZoneIDOf(name)}, false
}

func (l *Ledger) memberIndex(id ZoneID) int {
	return slices.IndexFunc(l.Members, func(m Member) bool { return m.ZoneID == id })
}

// PutMember adds or replaces an entry. Copies of the ledger are not affected.
func (l *Ledger) PutMember(m Member) {
	if i := l.memberIndex(m.ZoneID); i >= 0 {
		l.Members = slices.Clone(l.Members)
		l.Members[i] = m
	} else {
		l.Members = slices.Concat(l.Members, []Member{m})
		slices.SortStableFunc(l.Members, byZone)
	}
}

func byZone(a, b Member) int { return cmp.Compare(a.Zone(), b.Zone()) }

// HasLeft reports whether the ledger lists the zone as absent.
func (l *Ledger) HasLeft(name string) bool {
	m, _ := l.Member(name)
	return m.Absence != ""
}

// DropWorkOn removes the decommission and the catch-ups of a zone's pods. Copies of the ledger are not affected.
func (l *Ledger) DropWorkOn(zone string) {
	l.DropCatchUps(func(c CatchUp) bool { return c.Zone() == zone })
	l.DropDecommissions(func(d Decommission) bool { return d.Zone() == zone })
}

// OrphanGrace is how long Echelon waits for a StatefulSet to be recreated while its pods keep running, as
// is done to resize their volumes.
const OrphanGrace = 10 * time.Minute

// OtherKinds returns the kinds besides StatefulSet that the local zones have, as resource.group.
func (ms Membership) OtherKinds() (kinds []string) {
	for _, m := range ms.Members {
		if m.IsLocal() && m.Kind != KindStatefulSet && !slices.Contains(kinds, m.Kind) {
			kinds = append(kinds, m.Kind)
		}
	}
	return kinds
}
