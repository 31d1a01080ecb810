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

	"echelon.dev/echelon/internal/group"
)

func TestHistories(t *testing.T) {
	require.True(t, *without == "" || guarded[Safeguard(*without)] != nil, "-without takes one of %v", slices.Sorted(maps.Keys(guarded)))
	switch {
	case *asWorker:
		require.NoError(t, json.NewEncoder(os.Stdout).Encode(runHere(t)))
	case *histories == 1:
		h := History{Seed: *first, Without: Safeguard(*without)}
		outcome := h.Run(t)
		t.Log(describe(h, outcome, math.MaxInt))
		assert.Nil(t, outcome.Violation)
	default:
		began := time.Now()
		r := runInWorkers(t)
		t.Logf("what happened:\n%s", r.Tally)
		for _, failure := range r.Failures {
			t.Error(failure)
		}
		t.Logf("%d histories from seed %d in %s, %d failing, %.2f ms of CPU each", r.Histories, *first,
			time.Since(began).Round(time.Second), len(r.Failures), r.cpu.Seconds()*1000/float64(r.Histories))
	}
}

// guarded holds the rules that each safeguard is there for.
var guarded = map[Safeguard][]Rule{
	CompareAndSwap:   {OneZone, WithinBudget},
	LiveConfirmation: {OneZone, WithinBudget},
	UIDPrecondition:  {OneZone, WithinBudget},
	Undo:             {InService},

	group.KeyDelay:     {DelayServed},
	group.KeyPrepare:   {Prepared},
	group.KeyZonePause: {Paused},

	group.KeyShare:           {AskedFor},
	group.KeyRatio:           {AskedFor},
	group.KeyMinReplicas:     {AskedFor},
	group.KeyMaxReplicas:     {AskedFor},
	group.KeyUpStep:          {InSteps},
	group.KeyDownStep:        {InSteps},
	group.KeyOwner:           {Owned},
	group.KeyDecommissionURL: {HandedOff},
	group.KeyAfterUpscaleURL: {CleanedUp},
	group.KeyNoDelete:        {Protected},
	group.KeyGuardDeletes:    {OneZone, WithinBudget},

	group.KeyBatches:          {InBatches},
	group.KeyPartition:        {Due},
	group.KeyOrder:            {InOrder},
	group.KeyLast:             {InOrder},
	group.KeySoak:             {Proven},
	group.KeyHealthQuery:      {Healthy},
	group.KeyBeforeRestartURL: {Consented},
	group.KeyAfterRestartURL:  {OneZone, WithinBudget},
	group.KeyWindow:           {InWindow},
}

func TestEachRemovalIsCaught(t *testing.T) {
	for _, safeguard := range slices.Sorted(maps.Keys(guarded)) {
		t.Run(path.Base(string(safeguard)), func(t *testing.T) {
			for seed := range uint64(20_000) {
				if v := (History{Seed: seed, Without: safeguard}).Run(t).Violation; v != nil && slices.Contains(guarded[safeguard], v.Rule) {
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
	for seed := *first; seed <= *first+*histories/40; seed++ {
		h := History{Seed: seed}
		assert.Equal(t, h.Run(t).Events(), h.Run(t).Events(), "seed %d", seed)
	}
	assert.NotEqual(t, History{Seed: 1}.Run(t).Events(), History{Seed: 2}.Run(t).Events())
}
