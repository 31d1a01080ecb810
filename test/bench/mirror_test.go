package bench

import (
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	bed "echelon.dev/echelon/test/testbed"
)

// fleet is groups of three zones, each with a reference.
type fleet struct {
	n     *bed.Namespace
	refs  []*bed.Reference
	zones []bed.Zones
}

func newFleet(n *bed.Namespace, prefix string, groups int) *fleet {
	f := &fleet{n: n}
	for i := range groups {
		name := fmt.Sprint(prefix, i)
		f.refs = append(f.refs, n.Template(name, 1))
		options := []bed.Option{podless, bed.Mirror(f.refs[i])}
		f.zones = append(f.zones, bed.Zones{
			n.Zone(name, "a", 1, options...),
			n.Zone(name, "b", 1, options...),
			n.Zone(name, "c", 1, options...),
		})
	}
	return f
}

// scale moves the first groups' references. By hand, it scales their zones too, which is the floor.
func (f *fleet) scale(groups, replicas int, byHand bool) time.Duration {
	var writes sync.WaitGroup
	writes.Add(1)
	defer writes.Wait()
	return untilScaled(f.n, 3*groups, replicas, func() {
		defer writes.Done()
		for i, ref := range f.refs[:groups] {
			ref.Scale(replicas)
			for _, z := range f.zones[i] {
				if byHand {
					writes.Go(func() { assert.NoError(f.n.T, z.Scale(replicas)) })
				}
			}
		}
	})
}

func (f *fleet) awaitStatus(replicas int) {
	for _, ref := range f.refs {
		bed.AwaitFor(f.n.T, 10*time.Minute, "the status is written", ref.Shows(replicas))
	}
}

// awaitObserved waits for the StatefulSet controller to run out of work.
func (f *fleet) awaitObserved() {
	for _, zones := range f.zones {
		bed.AwaitFor(f.n.T, 10*time.Minute, "the zone is observed", func() bool {
			s := zones[2].Get()
			return s.Status.ObservedGeneration == s.Generation
		})
	}
	time.Sleep(3 * time.Second)
}

func (f *fleet) latency(from int) time.Duration {
	return median(15, func(i int) time.Duration {
		time.Sleep(400 * time.Millisecond)
		return f.scale(1, from+i, false)
	})
}

// contest is the same groups in three namespaces. The operator scales the zones of one, the floor program those of
// another, and the benchmark's own client those of the third.
type contest struct {
	byOperator, byProgram, byHand *fleet
	operator                      *bed.Operator
}

func newContest(b *testing.B, groups int) *contest {
	b.Helper()
	n := fresh(b)
	c := &contest{
		byOperator: newFleet(n, "g", groups),
		byProgram:  newFleet(n.Namespace(b), "g", groups),
		byHand:     newFleet(n.Namespace(b), "g", groups),
		operator:   start(n),
	}
	startFloor(b, c.byProgram.n)
	c.byOperator.awaitStatus(1)
	c.byHand.awaitObserved()
	awaitRest(b, c.operator)
	return c
}

// run reports the medians of so many rounds. The three take turns, so that a slow minute of the machine slows them all.
func (c *contest) run(b *testing.B, rounds int, rest func(*fleet)) {
	b.Helper()
	took := map[*fleet][]time.Duration{}
	for round := range rounds {
		for _, f := range []*fleet{c.byHand, c.byProgram, c.byOperator} {
			took[f] = append(took[f], f.scale(len(f.refs), 2+round, f == c.byHand))
			rest(f)
		}
	}
	middle := func(f *fleet) time.Duration { return median(rounds, func(i int) time.Duration { return took[f][i] }) }
	compare(b, middle(c.byOperator), middle(c.byHand))
	b.ReportMetric(middle(c.byProgram).Seconds()/middle(c.byHand).Seconds(), "program-x-floor")
}

func BenchmarkReferenceToThreeZones(b *testing.B) {
	c := newContest(b, 1)
	c.run(b, 61, func(*fleet) { time.Sleep(400 * time.Millisecond) })
	profile(b, c.operator, map[string]string{"read-scale": "GET.*scale", "write-zone": "PATCH.*statefulsets"})
}

func BenchmarkGroupsAtOnce(b *testing.B) {
	for _, groups := range []int{100, 1000} {
		b.Run(strconv.Itoa(groups), func(b *testing.B) {
			c, rounds := newContest(b, groups), max(1, 900/groups)
			cpu := cpuSeconds(c.operator)
			c.run(b, rounds, func(f *fleet) {
				f.awaitObserved()
				if f == c.byOperator {
					awaitRest(b, c.operator)
				}
			})
			b.ReportMetric((cpuSeconds(c.operator)-cpu)*1000/float64(rounds*groups), "cpu-ms/group")
			c.byOperator.awaitStatus(1 + rounds)
			// What one change costs must not depend on how many other groups there are.
			b.ReportMetric(c.byOperator.latency(100).Seconds()*1000, "one-group-ms")
			reportPeak(b, c.operator)
		})
	}
}
