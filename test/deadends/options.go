package deadends

import (
	"fmt"
	"slices"
	"strings"
)

// factor is one thing in which cases differ, apart from their pods.
type factor int

const (
	goal factor = iota
	ordered
	prepare
	delay
	unreadyWhenDraining
	decommission
	downStep
	zonePause
	leader
	byHand
	budgetKind
	twoAtOnce
	afterRestart
	soak
	upscale
	badTemplate
	hung
	lostTerminating
	revisionFinished
	// The factors from here on are only for groups that have a RolloutGroup.
	ownBudget
	byTwo
	removedVoters
	placement
	safeToStop
	caughtUp
	leadingPod
	stepDown
	needsMajority
	laggingTemplate
	failedRelease
	factors
)

// zoneFactors and groupFactors are the factors of the pairwise tables, without and with a RolloutGroup.
var (
	zoneFactors = []factor{
		goal, ordered, prepare, delay, unreadyWhenDraining, decommission, downStep, zonePause, leader, byHand, budgetKind,
		twoAtOnce, afterRestart, soak, upscale, badTemplate, hung, lostTerminating, revisionFinished,
	}
	groupFactors = []factor{
		goal, ordered, prepare, decommission, byHand, twoAtOnce, soak, badTemplate, hung, lostTerminating, revisionFinished,
		byTwo, removedVoters, placement, safeToStop, caughtUp, leadingPod, stepDown, needsMajority, laggingTemplate,
		failedRelease,
	}
)

// The bits of ownBudget.
const (
	quorum = 1 << iota
	topology
)

// The values of placement, apart from spreading the pods over three zones.
const (
	twoZones = iota + 1
	oneZone
	unlabelledNode
)

const (
	// byPeers is the value of safeToStop and of caughtUp with which the other pods answer.
	byPeers = 2
	// lastLeads is the value of leadingPod with which the group's last pod leads at first.
	lastLeads = 2
)

// The values of goal, apart from keeping the counts as they are.
const (
	grow = iota + 1
	shrink
	toZero
	drainFirst
	drainLast
)

// The values of budgetKind, apart from having no budget.
const (
	zoneBudget = iota + 1
	partitionBudget
)

// upscaleSeen is the value of upscale with which Echelon has watched the pods being added.
const upscaleSeen = 1

// words names the values of each factor. The value 0 is the default, and has no name.
var words = [factors][]string{
	goal:                {"grow", "shrink", "zero", "drain-first", "drain-last"},
	ordered:             {"ordered"},
	prepare:             {"prepare"},
	delay:               {"delay"},
	unreadyWhenDraining: {"unready-when-draining"},
	decommission:        {"decommission"},
	downStep:            {"step"},
	zonePause:           {"pause"},
	leader:              {"leader"},
	byHand:              {"by-hand"},
	budgetKind:          {"zone-budget", "partition-budget"},
	twoAtOnce:           {"two-at-once"},
	afterRestart:        {"after-restart"},
	soak:                {"soak"},
	upscale:             {"upscale-seen", "upscale-unseen"},
	badTemplate:         {"bad-template"},
	hung:                {"hung"},
	lostTerminating:     {"lost-terminating"},
	revisionFinished:    {"revision-finished"},
	ownBudget:           {"quorum", "topology", "quorum+topology"},
	byTwo:               {"by-two"},
	removedVoters:       {"one-removed", "two-removed"},
	placement:           {"two-zones", "one-zone", "unlabelled-node"},
	safeToStop:          {"safe-to-stop", "safe-by-peers"},
	caughtUp:            {"caught-up", "caught-up-by-peers"},
	leadingPod:          {"first-leads", "last-leads"},
	stepDown:            {"step-down"},
	needsMajority:       {"needs-majority"},
	laggingTemplate:     {"lagging-template"},
	failedRelease:       {"failed-release"},
}

// options holds a value for each factor.
type options [factors]uint8

func (o options) on(f factor) bool { return o[f] > 0 }

func (o options) String() string {
	var named []string
	for f, value := range o {
		if value > 0 {
			named = append(named, words[f][value-1])
		}
	}
	return strings.Join(named, ",")
}

func parseOptions(text string) (o options, err error) {
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		f := slices.IndexFunc(words[:], func(values []string) bool { return slices.Contains(values, word) })
		if f < 0 {
			return o, fmt.Errorf("%q is not one of %s", word, strings.Join(slices.Concat(words[:]...), ", "))
		}
		o[f] = uint8(slices.Index(words[f], word) + 1) //nolint:gosec // a factor has a handful of values
	}
	return o, nil
}
