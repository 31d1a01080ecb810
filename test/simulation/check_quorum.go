package simulation

import (
	"cmp"
	"slices"
	"time"

	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/ledgerstore"
)

// The rules on a group that is its own budget.
const (
	KeepsMajority   Rule = "most voters stay up"
	OnePod          Rule = "one pod of a quorum at a time"
	OneTopologyZone Rule = "one topology zone at a time"
	OneVoter        Rule = "a quorum changes size by one pod at a time"
)

func anyCause(cause) bool { return true }

// voters counts the application's voters, and returns those that a decision has to know to be down.
func (w *world) voters(d decision) (count int, down []*slot) {
	d.cause = eviction // A voter that is to leave counts as down for a downscale too.
	for s := range w.slots {
		if !s.voter {
			continue
		}
		count++
		if !s.wanted() || w.known(d, s, anyCause) {
			down = append(down, s)
		}
	}
	return count, down
}

// checkOwnBudget runs just before a decision takes a member down that serves.
func (w *world) checkOwnBudget(d decision, victim *slot) {
	fail := func(rule Rule, down ...*slot) {
		w.violate(rule, "%s, decided from %s on, takes %s down while %s",
			d.cause, w.formatTime(d.began), victim.name, w.describeDown(down...))
	}
	voters, votersDown := w.voters(d)
	up := voters - len(votersDown) - 1
	if slices.Contains(votersDown, victim) {
		up++
	}
	small := voters <= 2
	if d.cause == downscale && victim.app.prepared {
		voters--
	}
	if w.quorum && !small && 2*up <= voters {
		fail(KeepsMajority, votersDown...)
	}
	for _, s := range w.slotsWhere(func(s *slot) bool { return s != victim && w.known(d, s, anyCause) }) {
		// A voter may join while another is about to go, as long as the majority holds.
		if s.outage.cause == upscale && s.joinAdmitted.After(d.began) {
			continue
		}
		if w.quorum && (small || !w.topology) {
			fail(OnePod, s)
		}
		if w.topology && !mayShareZone(d, victim, s) {
			fail(OneTopologyZone, s)
		}
	}
}

// mayShareZone reports whether a decision may have found a slot that is down in the victim's topology zone. A node
// without a zone shares none. A slot without a node counts where it last had one.
func mayShareZone(d decision, victim, down *slot) bool {
	since := d.began
	if down.outage.cause == external {
		since = time.Time{} // Nobody may have seen where its last pod was.
	}
	own := victim.node.topologyZone
	return own != "" && down.placement.ever(since, func(zone string) bool { return zone == own })
}

// checkResize runs just before a new count is stored.
func (w *world) checkResize(r *scaleRequest) {
	z, d := r.zone, decision{cause: downscale, by: r.by, began: r.reviewed}
	if r.by != nil {
		d.began = planned(r)
		if !z.asked(time.Time{}, func(n int) bool { return n == r.to || (n > r.to) == (r.to > z.set.replicas) }) {
			w.violate(AskedFor, "%s goes from %d to %d, which nobody asked for", z.name, z.set.replicas, r.to)
		}
	} else if r.reviewed.IsZero() {
		d.began = w.now
	}
	if r.to > z.set.replicas && r.by == nil && r.admitted.Sub(r.reviewed) >= reviewTimeout {
		return // The operator could not read the StatefulSet, and holds no increase back for that.
	}
	if r.to > z.set.replicas {
		d.cause, d.made = upscale, cmp.Or(r.admitted, r.sent)
		w.checkGrowth(d, z.slots[z.set.replicas:r.to])
		return
	}
	leaving := z.slots[r.to:z.set.replicas]
	withData := slices.DeleteFunc(slices.Clone(leaving), func(s *slot) bool { return !s.hadData(d.began) })
	// A person who has given a pod up may remove it together with another.
	withData = slices.DeleteFunc(withData, func(s *slot) bool { return slices.Contains(z.set.forget.Pods, s.name) })
	if len(withData) > 1 {
		w.violate(OneVoter, "%s shrinks from %d to %d", z.name, z.set.replicas, r.to)
	}
	for _, s := range withData {
		if w.prepare && !s.app.prepared {
			w.violate(Prepared, "%s leaves with data from %s, and is not prepared", s.name, w.formatTime(s.app.dataSince))
		}
	}
	w.checkBudget(d, leaving...)
}

func (w *world) checkGrowth(d decision, joining []*slot) {
	if !w.quorum {
		return
	}
	if w.mayLackMajority(d) {
		w.tally["grows without a majority"]++
		return
	}
	next := joining[0]
	if len(joining) > 1 {
		w.violate(OneVoter, "%d pods join at once, from %s on, while most voters are up", len(joining), next.name)
	}
	voters, down := w.voters(d)
	up := voters - len(down)
	if !next.voter {
		voters++
	}
	// The second voter has to join although the first is no majority of two.
	if voters > 2 && 2*up <= voters {
		w.violate(KeepsMajority, "%s joins, decided from %s on, while %s",
			next.name, w.formatTime(d.began), w.describeDown(down...))
	}
	for _, s := range down {
		// A lower pod can be down from its upscale only if pods joined together, while there was no majority.
		if s.ordinal == s.zone.set.replicas-1 && s.outage.cause == upscale {
			w.violate(OneVoter, "%s joins before %s has caught up", next.name, s.name)
		}
	}
	next.blame, next.joinAdmitted = &outage{cause: upscale, since: w.now}, d.made
}

// mayLackMajority reports whether a decision may have found no majority up. Echelon cannot know that a member has
// caught up before it has stored that answer, nor that a voter is out before it has stored the person's word.
func (w *world) mayLackMajority(d decision) bool {
	ledgers := w.ledgersSince(d.began)
	var voters, up int
	for s := range w.slots {
		listed := slices.ContainsFunc(ledgers, func(l ledger.Ledger) bool {
			return slices.Contains(l.Zones[s.zone.name].RemovedVoters, s.ordinal)
		})
		wasWanted := s.zone.specs.ever(d.began, func(spec specState) bool { return s.ordinal < spec.replicas })
		if s.voter || listed || wasWanted {
			voters++
		}
		if s.wanted() && !s.down && !s.outage.ended.After(d.began) && !failedCaughtUp(ledgers, s) {
			up++
		}
	}
	return 2*up <= voters
}

// failedCaughtUp reports whether one of the ledgers has a last answer to caughtUp for the slot that was not a yes.
func failedCaughtUp(ledgers []ledger.Ledger, s *slot) bool {
	return slices.ContainsFunc(ledgers, func(l ledger.Ledger) bool {
		answer, asked := l.Zones[s.zone.name].CaughtUp[s.ordinal]
		return asked && !answer.Passed
	})
}

// ledgersSince returns each version of the group's ledger that was the stored one at some moment from a time on.
func (w *world) ledgersSince(since time.Time) (ledgers []ledger.Ledger) {
	for _, version := range slices.Backward(w.backups[ledgerstore.OfGroup(w.zones[0].key()).Name]) {
		l, _, _ := ledgerstore.Decode(version.data)
		ledgers = append(ledgers, l)
		if version.written.Before(since) {
			break
		}
	}
	return ledgers
}
