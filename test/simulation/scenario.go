package simulation

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"time"
)

const (
	maxZones = 4
	maxPods  = 5 // in a zone
	// largestZone is how far a zone grows that has no RolloutGroup, or that Echelon scales.
	largestZone = 4
	// shortestDelay outlasts a call that a dead replica has left in flight. No shorter delay can be served for certain.
	shortestDelay = 50 * time.Second
)

// scenario is what stays the same throughout a history.
type scenario struct {
	startsAfter time.Duration
	replicas    int // of the operator
	faultRate   int // the percentage of reads that go wrong; twice that of writes
	skewed      bool
	// slowestClock is the lower end of the replicas' skews. The cluster's own clock lies within their range.
	slowestClock time.Duration
	webhooks     bool
	tracker      bool
	// promptReconciles means that replicas begin a reconcile within moments of a change. Otherwise they are busy.
	promptReconciles bool
	// waitsForResync makes the history wait out the whole silence, even if it has converged.
	waitsForResync bool
	// firstStart means that no operator has run before, so there are no ledgers and no markers.
	firstStart bool

	zoneCount, size int
	layout          layout
	scaling         scaling

	budget         budgetMode
	allowance      int
	maxUnavailable int
	minReady       time.Duration
	ordered        bool // podManagementPolicy is OrderedReady

	prepare   bool
	delay     time.Duration
	zonePause time.Duration
	// forgetful pods lose their preparation when they restart. Others keep it on their volume.
	forgetful bool

	// drainsUnready makes a pod fail its readiness probe while its delay runs.
	drainsUnready bool
	// guardDeletes puts that label on the budget, and no-delete on the StatefulSets.
	guardDeletes bool
	sizing
	pacing

	upheaval upheaval
	nodeSettings
	groupRules
	updateRules
	kindRules
	volumeRules
	clusterRules
}

// upheaval is a kind of disturbance that only some histories have.
type upheaval string

const (
	zonesVanish    upheaval = "zones-vanish"
	zonesRelabel   upheaval = "zones-are-relabelled"
	settingsChange upheaval = "settings-change"
	ledgerIsLost   upheaval = "ledger-is-lost"
	nodeDies       upheaval = "node-dies"
	clusterIsLost  upheaval = "cluster-is-lost"
)

type layout string

const (
	oneGroup layout = "one-group"
	// twoGroups puts the last zone in a group of its own, under the same budget.
	twoGroups layout = "two-groups"
	// badNeighbour adds a group whose pods never answer and whose settings are wrong.
	badNeighbour layout = "bad-neighbour"
)

type scaling string

const (
	byHand    scaling = "by-hand"
	mirroring scaling = "mirroring"
	// following makes the first zone mirror the reference, and each other follow the one before.
	following scaling = "following"
)

type budgetMode string

const (
	noBudget    budgetMode = "none"
	byZone      budgetMode = "zones"
	byPartition budgetMode = "partitions"
)

func drawOperator(d dice) *scenario {
	return &scenario{
		startsAfter:      d.between(time.Hour, 7*24*time.Hour).Truncate(time.Minute),
		replicas:         pick(d, 1, 1, 2, 2, 2, 3),
		faultRate:        pick(d, 0, 2, 5, 10, 20),
		skewed:           d.chance(15),
		webhooks:         d.chance(85),
		tracker:          d.chance(15),
		waitsForResync:   d.chance(20),
		firstStart:       d.chance(15),
		promptReconciles: d.chance(20),
	}
}

func (s *scenario) skew(d dice) {
	if s.skewed {
		s.slowestClock = -time.Duration(d.number(0, int(maxSkew/time.Second))) * time.Second
	}
}

func drawScenario(d dice) *scenario {
	s := drawOperator(d)
	s.zoneCount, s.size = pick(d, 2, 2, 2, 3), pick(d, 1, 1, 2, 2, 3)
	s.layout = cmp.Or(sometimes(d, 12, twoGroups, twoGroups, badNeighbour), oneGroup)
	s.scaling = pick(d, byHand, mirroring, mirroring, following)

	s.budget, s.allowance = pick(d, noBudget, byZone, byZone, byZone, byPartition), pick(d, 1, 1, 2)
	s.maxUnavailable = pick(d, 1, 1, 2, 50)
	s.minReady, s.ordered = pick(d, 0, 0, 0, 10*time.Second), d.chance(20)

	s.prepare, s.zonePause, s.forgetful = d.chance(60), pick(d, 0, 0, 0, time.Minute), d.chance(30)
	s.skew(d)
	if s.scaling != byHand {
		s.delay = sometimes(d, 40, shortestDelay, 2*time.Minute)
		s.drainsUnready = s.delay > 0 && d.chance(25)
		if d.chance(40) {
			s.sizing = drawSizing(d, s)
		}
	}
	if d.chance(25) {
		s.pacing = drawPacing(d)
	}
	s.guardDeletes = s.webhooks && s.budget != noBudget && d.chance(12)
	s.upheaval = sometimes(d, 50, zonesVanish, zonesVanish, zonesRelabel, settingsChange, ledgerIsLost, nodeDies)
	// Only the ledger has the share of a deleted zone, and growth does not wait for the ledger.
	s.shares = s.shares && s.upheaval != zonesVanish
	if s.upheaval == nodeDies {
		s.nodeSettings = nodeSettings{probes: d.chance(65), leases: d.chance(65), crowded: d.chance(50)}
	} else if d.chance(10) {
		s.nodeSettings = nodeSettings{probes: true, leases: d.chance(30), crowded: true}
	}
	s.firewalled = s.probes && d.chance(15)
	return s
}

// String lists the fields that are set.
func (s *scenario) String() string { return strings.Join(fieldsOf(reflect.ValueOf(*s)), " ") }

func fieldsOf(v reflect.Value) (words []string) {
	for field, value := range v.Fields() {
		switch {
		case value.IsZero():
		case field.Anonymous:
			words = append(words, fieldsOf(value)...)
		case field.Type == reflect.TypeFor[time.Duration]():
			words = append(words, field.Name+"="+time.Duration(value.Int()).String())
		default:
			words = append(words, fmt.Sprint(field.Name, "=", value))
		}
	}
	return words
}
