package simulation

import (
	"encoding/json"
	"maps"
	"math"
	"os"
	"path"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
)

func TestHistories(t *testing.T) {
	var safeguards []Safeguard
	for _, f := range slices.Sorted(maps.Keys(suites)) {
		safeguards = append(safeguards, slices.Sorted(maps.Keys(suites[f].guarded))...)
	}
	require.True(t, *without == "" || slices.Contains(safeguards, Safeguard(*without)),
		"-without takes one of %v", safeguards)
	switch {
	case *asWorker:
		require.NoError(t, json.NewEncoder(os.Stdout).Encode(runHere(t)))
	case *histories == 1:
		h := History{Seed: *first, Without: Safeguard(*without)}
		outcome := h.Run(t)
		t.Log(describe(h, outcome, math.MaxInt))
		assert.Nil(t, outcome.Violation)
	default:
		runMany(t, *first, *histories)
	}
}

func TestRolloutGroupHistories(t *testing.T) { runUsual(t, groupFamily) }

func TestInPlaceHistories(t *testing.T) { runUsual(t, inPlaceFamily) }

func TestMixedKindHistories(t *testing.T) { runUsual(t, kindsFamily) }

func TestVolumeHistories(t *testing.T) { runUsual(t, volumeFamily) }

func TestClusterHistories(t *testing.T) { runUsual(t, clusterFamily) }

// suite is what an ordinary test run asks of a family.
type suite struct {
	// histories is how many it takes for everything that is expected to happen.
	histories uint64
	// repeatsOneIn is the share of -histories that TestASeedGivesOneHistory runs twice.
	repeatsOneIn uint64
	// expected lists what has to happen in some history for a passing run to mean something.
	expected []string
	// guarded holds the rules that each safeguard is there for.
	guarded map[Safeguard][]Rule
}

const zoneHistories = 2000

var suites = map[family]suite{
	zoneFamily:    {zoneHistories, 80, expected(), guarded},
	groupFamily:   {500, 80, expectedOfGroups, guardedInGroups},
	inPlaceFamily: {400, 300, expectedInPlace, guardedInPlace},
	kindsFamily:   {120, 300, expectedOfKinds, guardedInKinds},
	volumeFamily:  {120, 300, expectedOfVolumes, guardedInVolumes},
	clusterFamily: {100, 300, expectedOfClusters, guardedInClusters},
}

func runUsual(t *testing.T, f family) {
	t.Helper()
	runMany(t, f.seed(1), suites[f].histories)
}

func runMany(t *testing.T, from, count uint64) {
	t.Helper()
	began := time.Now()
	r := runInWorkers(t, from, count)
	t.Logf("what happened:\n%s", r.Tally)
	for _, failure := range r.Failures {
		t.Error(failure)
	}
	if s := suites[familyOf(from)]; r.Histories >= s.histories && *without == "" {
		missing := slices.DeleteFunc(slices.Clone(s.expected), func(event string) bool { return r.Tally[event] > 0 })
		assert.Empty(t, missing, "some things no longer happen in any history")
	}
	t.Logf("%d histories from seed %d in %s, %d failing, %.2f ms of CPU each", r.Histories, from,
		time.Since(began).Round(time.Second), len(r.Failures), r.cpu.Seconds()*1000/float64(r.Histories))
}

var expectedOfGroups = []string{
	"restarts", "evicts", "deletes, guarded,", "evicts, as a dry run,", "scales up", "scales down", "prepares",
	"writes the replicas through /scale:", "writes the replicas through the object:", "has a wish stored on",
	"writes desired-replicas on", "grows without a majority", "leaves, and stays a voter", "forgets the voter",
	"comes back in another zone", "stays Pending", "becomes the leader", "takes a leader down",
	"gets a yes to safeToStop from", "gets a no to safeToStop from", "gets a yes to caughtUp from",
	"gets a no to caughtUp from", "gets a yes to isLeader from", "gets a no to isLeader from",
	"gets a yes to stepDown from", "has a check fail:", "has a check hang:",
	"releases an image that crashes", "releases an image that never catches up", "reverts",
	"writes the condition Ready", "writes the condition Reconciling", "writes the condition Stalled",
	"crashes", "loses the lease", "has a watch lag:", "meets a conflict on", "does not store an admitted write to",
}

var expectedInPlace = []string{
	"resizes", "changes an image of", "ends the update of", "restarts", "evicts", "reverts",
	"is resized without a restart", "restarts in place", "restarts in place, and reads Ready throughout",
	"restarts in place, and crash-loops", "has a resize that is infeasible", "has a resize deferred for good",
	"has a resize Deferred for a while", "has a resize InProgress for a while", "has a resize that never ends",
	"is refused the resize of", "fails a version precondition on", "lacks a permission on",
	"disturbs an update that is under way", "overtakes a stalled write:",
	string(crashBefore), string(crashInFlight), string(crashAfter),
}

var expectedOfKinds = []string{
	"restarts", "evicts", "scales up", "scales down", "serves a delay", "begins the decommission of",
	"changes the reserved ordinals of", "has the ordinals to reserve stored on", "annotates the ordinals to reserve in",
	"retires an ordinal of", "releases an ordinal of", "removes desired-reserve-ordinals from",
	"cancels the reserving in", "scales a Deployment down", "evicts a pod that a Deployment needs",
	"has lost the count of", "deletes, without its pods,", "crashes", "has a watch lag:",
}

var expectedOfVolumes = []string{
	"annotates the size of", "raises the claim template of", "asks for a smaller size", "raises the claim of",
	"lowers the claim of", "exceeds the quota with", "has a slow expansion", "has an expansion fail for a while",
	"has an expansion that is infeasible", "has its file system grown while mounted",
	"has its file system grown at a mount", "restarts a pod for its file system", "deletes, to create it again,",
	"recreates a StatefulSet", "evicts", "scales up", "scales down",
	string(crashBefore), string(crashInFlight), string(crashAfter),
}

var expectedOfClusters = []string{
	"restarts", "evicts", "scales up", "scales down", "prepares", "serves a delay", "meets a conflict on",
	"is cut off from", "is cut off, one way, from", "gets no reply across a partition", "loses its operator",
	"is lost, and stops", "is lost, and runs on", "changes the list of", "puts the lost cluster first again",
	"takes a pod down under a ledger that has moved", "loses power", "crashes", "loses the lease", "has a watch lag:",
}

func expected() []string {
	all := []string{
		"restarts", "evicts", "scales up", "scales down", "serves a delay", "cancels the delay of",
		"undoes the preparation of", "begins the decommission of", "calls off the decommission of",
		"has the health query fail for", "is kept from scaling", "meets a conflict on", "fails a UID precondition on",
		"does not store an admitted write to", "has a watch lag:", "has a watch break:",
		"freezes", "loses the lease", "pod fails", "releases an image that crashes", "reverts", "is silent through a resync",
		"deletes, with its pods,", "deletes, without its pods,", "has the replicas of a creation raised",
		"forgets", "relabels", "mistypes", "removes the setting", "deletes the ledger", "restores the ledger",
		"turns unready as it drains", "deletes a pod that a downscale left behind",
		"loses power", "gets no answer to a probe", "stops waiting for the probes of",
	}
	for _, fault := range faultsOf[apiWrite] {
		all = append(all, string(fault))
	}
	return all
}

var guarded = map[Safeguard][]Rule{
	CompareAndSwap:   {OneZone, WithinBudget},
	LiveConfirmation: {OneZone, WithinBudget},
	UIDPrecondition:  {OneZone, WithinBudget},
	Undo:             {InService},
	ZoneList:         {OneZone},
	CreateGuard:      {KeepsPods},
	LivenessCheck:    {OneZone},

	settings.KeyDelay:     {DelayServed},
	settings.KeyPrepare:   {Prepared},
	settings.KeyZonePause: {Paused},

	settings.KeyShare:           {AskedFor},
	settings.KeyRatio:           {AskedFor},
	settings.KeyMinReplicas:     {AskedFor},
	settings.KeyMaxReplicas:     {AskedFor},
	settings.KeyUpStep:          {InSteps},
	settings.KeyDownStep:        {InSteps},
	settings.KeyOwner:           {Owned},
	settings.KeyDecommissionURL: {HandedOff},
	settings.KeyAfterUpscaleURL: {CleanedUp},
	settings.KeyNoDelete:        {Protected},
	settings.KeyGuardDeletes:    {OneZone, WithinBudget},

	settings.KeyBatches:          {InBatches},
	settings.KeyPartition:        {Due},
	settings.KeyOrder:            {InOrder},
	settings.KeyLast:             {InOrder},
	settings.KeySoak:             {Proven},
	settings.KeyHealthQuery:      {Healthy},
	settings.KeyBeforeRestartURL: {Consented},
	settings.KeyAfterRestartURL:  {OneZone, WithinBudget},
	settings.KeyWindow:           {InWindow},
}

var guardedInGroups = map[Safeguard][]Rule{
	QuorumField:     {KeepsMajority},
	NodeZones:       {OneTopologyZone},
	SafeToStopField: {SaidSafe},
	CaughtUpField:   {OnePod, KeepsMajority},
	IsLeaderField:   {LeaderLast},
	StepDownField:   {HandedOver},
	ScaleGuard:      {OneVoter},
	RemovedVoters:   {KeepsMajority},
	JoiningClaim:    {OnePod, OneVoter, KeepsMajority},
	HandOverClaim:   {UnderClaim},
	DryRunMark:      {UnderClaim},
	OutdatedPods:    {TrulyReady},
}

var guardedInPlace = map[Safeguard][]Rule{
	PodPrecondition:  {TrueLabel, OneZone, WithinBudget},
	RestartRecord:    {TrueLabel},
	DownRecord:       {OneZone, WithinBudget},
	TemplateMetadata: {TrueLabel},
}

var guardedInKinds = map[Safeguard][]Rule{
	ReserveGuard:     {Prepared, OneZone, Owned},
	DeploymentBudget: {OneZone, WithinBudget},
}

var guardedInVolumes = map[Safeguard][]Rule{
	ClaimPrecondition:  {NoShrinking},
	ClaimCapacity:      {GrowsInTurn, OneClaim},
	NodeWait:           {Due},
	DeletePrecondition: {StoredBefore},
}

var guardedInClusters = map[Safeguard][]Rule{
	SharedLedger: {OneZone},
}

func TestEachRemovalIsCaught(t *testing.T) {
	for _, f := range slices.Sorted(maps.Keys(suites)) {
		testRemovals(t, f.seed(0), suites[f].guarded)
	}
}

func testRemovals(t *testing.T, from uint64, guarded map[Safeguard][]Rule) {
	t.Helper()
	for _, safeguard := range slices.Sorted(maps.Keys(guarded)) {
		t.Run(path.Base(string(safeguard)), func(t *testing.T) {
			for seed := from; seed < from+20_000; seed++ {
				v := (History{Seed: seed, Without: safeguard}).Run(t).Violation
				if v != nil && slices.Contains(guarded[safeguard], v.Rule) {
					t.Logf("seed %d: %s: %s", seed, v.Rule, v.Detail)
					assert.Nil(t, History{Seed: seed}.Run(t).Violation, "the same seed with the safeguard")
					return
				}
			}
			t.Error("no history notices")
		})
	}
}

func TestASeedGivesOneHistory(t *testing.T) {
	repeat := func(seed uint64) {
		h := History{Seed: seed}
		once, again := h.Run(t), h.Run(t)
		assert.Equal(t, once.Events(), again.Events(), "seed %d", seed)
	}
	for f, s := range suites {
		for i := range *histories/s.repeatsOneIn + 1 {
			repeat(f.seed(*first + i))
		}
	}
	assert.NotEqual(t, History{Seed: 1}.Run(t).Events(), History{Seed: 2}.Run(t).Events())
}
