package simulation

import (
	"context"
	"slices"
	"strings"
	"time"

	"echelon.dev/echelon/internal/settings"
)

// site is one cluster: a view of some of the model's zones, with an operator and ConfigMaps of its own.
type site struct {
	// name is empty in a scenario with one cluster.
	name    string
	elected *process
	// downUntil is when its operator's replicas can start again.
	downUntil time.Time
	// cuts holds the last partition that has kept its operator from each other cluster.
	cuts map[*site]cut
}

// cut is one direction of a partition.
type cut struct {
	manner cutManner
	until  time.Time
}

// cutManner is what a partition does to a request.
type cutManner string

const (
	refusing        cutManner = "refusing"
	dropping        cutManner = "dropping"
	droppingReplies cutManner = "dropping-replies"
)

// addSites names the clusters in the order of their zones' names, so that both break a tie between shares alike.
func (w *world) addSites() {
	names := []string{""}
	if w.spans() {
		names = []string{"east", "north", "west"}[:w.clusterCount]
	}
	for _, name := range names {
		w.sites = append(w.sites, &site{name: name, cuts: map[*site]cut{}})
	}
	w.order = settings.Clusters(strings.Join(names, ","))
}

// qualify makes the name of an object unique among all clusters.
func (s *site) qualify(name string) string {
	if s.name == "" {
		return name
	}
	return s.name + ":" + name
}

// nameFor returns what the cluster calls a zone.
func (s *site) nameFor(z *zone) string {
	if z.site == s {
		return z.id()
	}
	return z.site.qualify(z.id())
}

func (w *world) siteNamed(name string) *site {
	return w.sites[slices.IndexFunc(w.sites, func(s *site) bool { return s.name == name })]
}

// siteOf returns the cluster of a workload or a pod.
func (w *world) siteOf(object string) *site {
	return w.zones[slices.IndexFunc(w.zones, func(z *zone) bool { return strings.HasPrefix(object, z.name) })].site
}

// firstSite is the cluster that is meant to hold the ledger.
func (w *world) firstSite() *site { return w.siteNamed(w.order.First()) }

// statusWriter is the cluster that has to write the reference's status.
func (w *world) statusWriter() *site {
	if w.scaling == following {
		return w.zones[0].site
	}
	return w.firstSite()
}

// anySite draws no number where there is no choice.
func (w *world) anySite() *site {
	if !w.spans() {
		return w.sites[0]
	}
	return pick(w.dice, w.sites...)
}

func (w *world) sitesBesides(s *site) []*site {
	return slices.DeleteFunc(slices.Clone(w.sites), func(other *site) bool { return other == s })
}

func (w *world) processesIn(s *site) []*process {
	return slices.DeleteFunc(slices.Clone(w.processes), func(proc *process) bool { return proc.site != s })
}

// cutBetween says what keeps the operator of one cluster from another now, or returns "".
func (w *world) cutBetween(from, to *site) cutManner {
	if c := from.cuts[to]; w.now.Before(c.until) {
		return c.manner
	}
	return ""
}

type addresseeKey struct{}

// addressed makes the model's clients send their requests to that cluster.
func addressed(ctx context.Context, to *site) context.Context {
	return context.WithValue(ctx, addresseeKey{}, to)
}

// addressee returns the cluster that a request goes to.
func (proc *process) addressee(ctx context.Context) *site {
	if to, set := ctx.Value(addresseeKey{}).(*site); set {
		return to
	}
	return proc.site
}
