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

func newFleet(n *bed.Namespace, prefix string, groups int, mirrored bool) *fleet {
	f := &fleet{n: n}
	for i := range groups {
		name, options := fmt.Sprint(prefix, i), []bed.Option{podless}
		f.refs = append(f.refs, n.Template(name, 1))
		if mirrored {
			options = append(options, bed.Mirror(f.refs[i]))
		}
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

func (f *fleet) latency(from int, byHand bool) time.Duration {
	return median(15, func(i int) time.Duration {
		time.Sleep(400 * time.Millisecond)
		return f.scale(1, from+i, byHand)
	})
}

func BenchmarkReferenceToThreeZones(b *testing.B) {
	n := fresh(b)
	mirrored, plain := newFleet(n, "mirrored", 1, true), newFleet(n, "plain", 1, false)
	operator := start(n)
	compare(b, mirrored.latency(2, false), plain.latency(102, true))
	profile(b, operator, map[string]string{"read-scale": "GET.*scale", "write-zone": "PATCH.*statefulsets"})
}

func BenchmarkGroupsAtOnce(b *testing.B) {
	for _, groups := range []int{100, 1000} {
		b.Run(strconv.Itoa(groups), func(b *testing.B) {
			f := newFleet(fresh(b), "g", groups, true)
			runs := max(1, 300/groups)
			floor := median(runs, func(i int) time.Duration {
				f.awaitObserved()
				return f.scale(groups, 1+runs-i, true)
			})
			operator := start(f.n)
			f.awaitStatus(2)
			f.awaitObserved()
			awaitRest(b, operator)
			// What one change costs must not depend on how many other groups there are.
			b.ReportMetric(f.latency(10, false).Seconds()*1000, "one-group-ms")

			cpu := cpuSeconds(operator)
			compare(b, median(runs, func(i int) time.Duration {
				defer f.awaitObserved()
				defer f.awaitStatus(3 + i)
				return f.scale(groups, 3+i, false)
			}), floor)
			b.ReportMetric((cpuSeconds(operator)-cpu)*1000/float64(runs*groups), "cpu-ms/group")
			reportPeak(b, operator)
		})
	}
}
