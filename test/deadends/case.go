// Package deadends searches the small groups for states from which Echelon never reaches its target. It runs the real
// planners against a model cluster, on one goroutine and with a clock that jumps. docs/dead-ends.md has the method.
package deadends

import (
	"fmt"
	"strings"
)

// state is the condition of a pod.
type state int

const (
	ready state = iota
	notReady
	crashing
	neverStarted
	lost
	// starting is a replacement on its way up. No case begins with one.
	starting
	// electing is a replacement that runs, and waits for a majority before it turns Ready.
	electing
)

// podLetters names the pods that a case can begin with: each state on the old revision, and then on the new one.
const podLetters = "rucplRUCPL"

// groupPodLetters adds the pods that are Ready and never catch up. Only a RolloutGroup can tell those apart.
const groupPodLetters = podLetters + "bB"

// podStart is a pod at the beginning of a case, as one of groupPodLetters.
type podStart byte

func (p podStart) state() state {
	if p.behind() {
		return ready
	}
	return state(strings.IndexByte(podLetters, byte(p)) % int(starting))
}

func (p podStart) behind() bool { return p == 'b' || p == 'B' }

func (p podStart) outdated() bool { return p >= 'a' }

// Case is a group in some state, with a target and settings.
type Case struct {
	// zones holds a letter for each pod of each zone.
	zones   []string
	options options
}

// String names the case, as in "rC-RL:shrink,ordered,prepare".
func (c Case) String() string { return strings.Join(c.zones, "-") + ":" + c.options.String() }

// Parse returns the case of that name.
func Parse(name string) (Case, error) {
	pods, words, _ := strings.Cut(name, ":")
	parsed, err := parseOptions(words)
	c, largest, letters := Case{strings.Split(pods, "-"), parsed}, 2, podLetters
	if c.hasRolloutGroup() {
		largest, letters = largestGroup, groupPodLetters
	}
	for _, zone := range c.zones {
		if zone == "" || len(zone) > largest || strings.Trim(zone, letters) != "" {
			return Case{}, fmt.Errorf("zone %q needs from 1 to %d of the letters %s", zone, largest, letters)
		}
	}
	return c, err
}

// follows reports whether a zone takes its count from the first one.
func (c Case) follows(zone int) bool { return zone > 0 && c.options.on(leader) }

// scaledByHand reports whether someone other than Echelon writes the zone's replicas.
func (c Case) scaledByHand(zone int) bool { return c.options.on(byHand) && !c.follows(zone) }

// target is the count that a zone has to reach.
func (c Case) target(zone int) int {
	if c.follows(zone) {
		zone = 0
	}
	switch size, step := len(c.zones[zone]), 1+int(c.options[byTwo]); c.options[goal] {
	case grow:
		return size + step
	case shrink:
		return max(0, size-step)
	case toZero:
		return 0
	default:
		return size
	}
}

// kept is how many of a zone's pods no downscale may remove. A follower zone that is larger than its leader zone may
// shrink before the leader zone has grown.
func (c Case) kept(zone int) int {
	if c.follows(zone) {
		return min(c.target(zone), len(c.zones[0]))
	}
	return c.target(zone)
}

// served is how many of a zone's ordinals have been Ready. The pods above them come from an upscale that has failed.
func (c Case) served(zone int) int {
	if !c.options.on(upscale) {
		return len(c.zones[zone])
	}
	return len(strings.TrimRight(c.zones[zone], "ucpUCP"))
}

// drained returns the pod that is to be evicted, if there is one.
func (c Case) drained() (zone, ordinal int, found bool) {
	switch c.options[goal] {
	case drainFirst:
		return 0, 0, true
	case drainLast:
		zone = len(c.zones) - 1
		return zone, len(c.zones[zone]) - 1, true
	}
	return 0, 0, false
}

// budget returns the kind of the group's budget. It leaves out the two that refuse a drain on purpose: any budget on a
// single zone, and a partition budget on the only copy of a data partition.
func (c Case) budget() uint8 {
	_, ordinal, drains := c.drained()
	switch {
	case len(c.zones) == 1:
		return 0
	case c.options[budgetKind] == partitionBudget && drains && c.copies(ordinal) < 2:
		return zoneBudget
	}
	return c.options[budgetKind]
}

// copies counts the zones that keep an ordinal.
func (c Case) copies(ordinal int) (n int) {
	for zone := range c.zones {
		if ordinal < c.target(zone) {
			n++
		}
	}
	return n
}
