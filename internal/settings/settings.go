// Package settings parses the labels and annotations of a workload, and reports the mistakes in them.
package settings

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// MaxReplicas is the largest count that Echelon scales a StatefulSet to, and the most pods that it prepares for one
// downscale.
const MaxReplicas = 10000

// Settings are a StatefulSet's labels and annotations, parsed. A value that does not parse leaves its field at the
// default and adds to Problems.
type Settings struct {
	Group    string
	Clusters Clusters
	GroupBudget
	MaxUnavailable Amount
	// MaxUnavailableSet tells a limit of 1 from the default.
	MaxUnavailableSet bool
	Paused            bool

	Mirror      Ref // zero if the workload mirrors nothing
	WriteBack   bool
	Delay       time.Duration // above zero only together with DelayURL and the mirror annotations
	DelayURL    string
	Leader      string
	AwaitLeader bool
	Force       *int
	// Desired is a count that someone asked for, and that a group with a budget of its own reaches in steps.
	Desired *int
	// DesiredReserved is the reserved ordinals that someone asked for, and that Echelon reaches one pod at a time.
	DesiredReserved *OrdinalSet

	ZonePause     time.Duration
	LastDownscale time.Time
	Prepare       bool
	PrepareURL    string // the host stands for each pod's own
	NoDownscale   bool

	Sizing
	Pacing
	Volumes
	InPlace          InPlace
	ProgressDeadline time.Duration
	// SkipProbes means that verify-peers is off.
	SkipProbes bool
	Forget     Forget

	Problems []Problem
}

// Managed reports whether Echelon decides the workload's replicas now.
func (s *Settings) Managed() bool { return s.HasCountSource() || s.Desired != nil }

// HasCountSource reports whether the count comes from somewhere other than writes of spec.replicas. Without a reference
// or a leader zone, force-replicas is the way to ask for a decrease that needs a decommission or that has to keep a
// group's own budget.
func (s *Settings) HasCountSource() bool {
	return !s.Mirror.IsZero() || s.Leader != "" || (s.Force != nil && (s.DecommissionURL != "" || s.OwnBudget))
}

// ScaledByHand reports whether the count is the one that people and their tools write to spec.replicas.
func (s *Settings) ScaledByHand() bool {
	return !s.HasCountSource() &&
		!s.HasMistakeIn(KeyMirrorName, KeyMirrorKind, KeyMirrorAPIVersion, KeyMirrorCluster, KeyLeader)
}

// HasMistakeIn reports whether one of the keys has a mistake that blocks something. Callers take that to mean that
// the user wanted the setting on.
func (s *Settings) HasMistakeIn(keys ...string) bool {
	return s.problem(func(problem Problem) bool {
		return problem.Blocks != BlocksNothing && slices.Contains(keys, problem.Key)
	}) != nil
}

// MeantToBeManaged reports whether Echelon decides the workload's replicas, or will once a mistake is fixed.
func (s *Settings) MeantToBeManaged() bool {
	return s.Managed() || !s.ScaledByHand()
}

// ScaledOrGuarded reports whether Echelon scales the workload or guards its downscales, or is meant to.
func (s *Settings) ScaledOrGuarded() bool {
	return s.MeantToBeManaged() || s.OwnBudget || s.Prepare || s.NoDownscale || s.DecommissionURL != "" ||
		s.HasMistakeIn(KeyPrepare, KeyNoDownscale, KeyDecommissionURL)
}

// Shares reports whether the workload has, or seems meant to have, a share of its reference.
func (s *Settings) Shares() bool {
	return !s.Mirror.IsZero() && (s.Share > 0 || s.HasMistakeIn(KeyShare))
}

// Configured reports whether the workload asks anything of Echelon by itself, without a group.
func (s *Settings) Configured() bool {
	return s.Managed() || s.Prepare || s.NoDownscale || s.DecommissionURL != "" || s.Clusters != "" ||
		s.AfterUpscaleURL != "" || s.DesiredReserved != nil || len(s.VolumeSizes) > 0 || len(s.Problems) > 0
}

// BlockingProblem returns the first problem that has one of the effects, or nil.
func (s *Settings) BlockingProblem(effects Effect) *Problem {
	return s.problem(func(problem Problem) bool { return problem.Blocks&effects != 0 })
}

// ProblemWith returns the first problem with a key, or nil.
func (s *Settings) ProblemWith(key string) *Problem {
	return s.problem(func(problem Problem) bool { return problem.Key == key })
}

func (s *Settings) problem(match func(Problem) bool) *Problem {
	if i := slices.IndexFunc(s.Problems, match); i >= 0 {
		return &s.Problems[i]
	}
	return nil
}

// Parse reads the settings of one object.
func Parse(labels, annotations map[string]string) Settings {
	return ParseUnder(GroupBudget{}, labels, annotations)
}

// ParseUnder is like Parse, for a workload whose group has a RolloutGroup.
func ParseUnder(budget GroupBudget, labels, annotations map[string]string) Settings {
	r := &reader{values: map[place]map[string]string{label: labels, annotation: annotations}}
	r.findMistypedKeys()
	return r.settings(budget)
}

func (r *reader) settings(budget GroupBudget) Settings {
	s := Settings{
		Group:             r.text(KeyGroup),
		Clusters:          parse(r, KeyClusters, "", parseClusters),
		MaxUnavailable:    parse(r, KeyMaxUnavailable, Amount{Value: 1}, parseMaxUnavailable),
		Paused:            parse(r, KeyPaused, false, parseSwitch),
		GroupBudget:       budget,
		MaxUnavailableSet: r.text(KeyMaxUnavailable) != "",

		Mirror:      r.reference(),
		WriteBack:   parse(r, KeyWriteBack, true, parseWriteBack) && !r.broken(KeyWriteBack),
		Leader:      r.text(KeyLeader),
		AwaitLeader: parse(r, KeyAwaitLeader, false, parseSwitch),
		Force:       parse(r, KeyForce, nil, parseReplicas),

		ZonePause:     parse(r, KeyZonePause, 0, parseDuration),
		LastDownscale: parse(r, KeyLastDownscale, time.Time{}, parseTime),
		Prepare:       parse(r, KeyPrepare, false, parseSwitch),
		NoDownscale:   parse(r, KeyNoDownscale, false, parseSwitch),

		Sizing:           r.sizing(),
		Pacing:           r.pacing(),
		InPlace:          parse(r, KeyInPlace, "", parseInPlace),
		Volumes:          r.volumes(),
		ProgressDeadline: parse(r, KeyProgressDeadline, 30*time.Minute, parsePositiveDuration),
		Forget:           parse(r, KeyForget, Forget{}, parseForget),
		SkipProbes:       !parse(r, KeyVerifyPeers, true, parseSwitch),
	}
	s.Delay, s.DelayURL = r.delay()
	if s.Prepare {
		s.PrepareURL = r.prepareURL()
	}
	if s.Leader != "" && !s.Mirror.IsZero() {
		r.reject(KeyLeader, BlocksScaling, "competes with the mirror annotations for the replicas; keep one of the two")
	}
	parse(r, KeyNoDelete, false, parseSwitch)
	if r.text(KeyGuardDeletes) != "" {
		r.reject(KeyGuardDeletes, BlocksNothing,
			"has no effect here; move it to the ZoneAwarePodDisruptionBudget or the RolloutGroup")
	}
	s.Desired = r.desired(&s)
	s.DesiredReserved = parse(r, KeyDesiredReserved, nil, parseDesiredReserved)
	r.checkSizing(&s)
	r.checkPacing(&s)
	s.Problems = r.problems
	return s
}

func (r *reader) delay() (time.Duration, string) {
	delay, address := parse(r, KeyDelay, 0, parseDuration), parse(r, KeyDelayURL, "", parseURL)
	reportMissing := func(missing, present string) {
		if r.meantToMirror() {
			r.absent(missing, BlocksDownscale, present+" needs it, and no pod is removed until then; set both or neither")
		} else {
			r.absent(missing, BlocksNothing, present+" needs it; set both or neither")
		}
	}
	switch {
	case r.broken(KeyDelay) || r.broken(KeyDelayURL):
	case delay > 0 && address == "":
		reportMissing(KeyDelayURL, KeyDelay)
	case address != "" && r.text(KeyDelay) == "":
		reportMissing(KeyDelay, KeyDelayURL)
	case delay > 0 && !r.meantToMirror():
		r.reject(KeyDelay, BlocksNothing, "has no effect, because only a StatefulSet that mirrors a reference is delayed; "+
			"add the mirror annotations, or remove it")
	case delay > 0:
		return delay, address
	}
	return 0, ""
}

func (r *reader) prepareURL() string {
	const needed = "the label " + KeyPrepare + " needs it, so set it to "
	path, port := strings.TrimLeft(r.text(KeyPreparePath), "/"), r.text(KeyPreparePort)
	if r.text(KeyPreparePath) == "" {
		r.absent(KeyPreparePath, BlocksDownscale, needed+"the path that prepares a pod, such as ingester/prepare-shutdown")
		return ""
	}
	if port == "" {
		r.absent(KeyPreparePort, BlocksDownscale, needed+"the pods' HTTP port, such as 8080")
		return ""
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		r.reject(KeyPreparePort, BlocksDownscale, "is not a port; write a number from 1 to 65535")
		return ""
	}
	address, err := url.Parse("http://pod:" + strconv.FormatUint(number, 10) + "/" + path)
	if err != nil || len(path) > maxURLLength {
		r.reject(KeyPreparePath, BlocksDownscale, "is not a URL path; write one such as ingester/prepare-shutdown")
		return ""
	}
	return address.String()
}

// RequireService reports the settings that need to reach pods by name.
func (s *Settings) RequireService() {
	report := func(key string, blocks Effect) {
		s.Problems = append(s.Problems, Problem{
			Key: key, Blocks: blocks,
			Message: "spec.serviceName is empty, so the pods have no address for " + key +
				"; name the StatefulSet's headless Service there",
		})
	}
	if s.Delay > 0 {
		report(KeyDelayURL, BlocksScaling)
	}
	if s.Prepare {
		report(KeyPrepare, BlocksDownscale)
	}
	for _, hook := range s.HookURLs() {
		report(hook.Key, known[hook.Key].blocks)
	}
}

// HookURL is the URL of a hook, with the key that gives it.
type HookURL struct{ Key, URL string }

// HookURLs lists the URLs of the hooks that are set, each with its key.
func (s *Settings) HookURLs() []HookURL {
	return slices.DeleteFunc([]HookURL{
		{KeyDecommissionURL, s.DecommissionURL},
		{KeyAfterUpscaleURL, s.AfterUpscaleURL},
		{KeyBeforeRestartURL, s.BeforeRestartURL},
		{KeyAfterRestartURL, s.AfterRestartURL},
	}, func(hook HookURL) bool { return hook.URL == "" })
}

// HasAfterRestartHook reports whether a replaced pod counts as down until it has caught up. That is also the case while
// the URL of the after-restart hook has a mistake.
func (s *Settings) HasAfterRestartHook() bool {
	return s.AfterRestartURL != "" || s.HasMistakeIn(KeyAfterRestartURL)
}
