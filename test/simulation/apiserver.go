package simulation

import (
	"errors"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

var (
	errConflict = apierrors.NewConflict(schema.GroupResource{}, "", errors.New("the object has been modified"))
	errNotFound = apierrors.NewNotFound(schema.GroupResource{}, "")
	errPolicy   = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("another webhook denied the request"))
)

// stale reports whether a precondition fails. An empty one never does.
func stale(precondition string, version int) bool {
	return precondition != "" && precondition != strconv.Itoa(version)
}

// deletePod serves a restart. The API server checks the precondition before it calls a validating webhook, and after.
func (w *world) deletePod(s *slot, uid *types.UID, d decision, reply func(error)) {
	if !w.guardDeletes || s.pod == nil || s.pod.terminating || w.isAnother(s.pod, uid) {
		reply(w.storeDeletion(s, uid, d))
		return
	}
	w.review(podDeletionReview(s.pod), d.made, func(err error) {
		if err == nil {
			err = w.storeDeletion(s, uid, d)
		}
		reply(err)
	})
}

func (w *world) isAnother(p *pod, uid *types.UID) bool {
	return uid != nil && *uid != p.uid && w.without != UIDPrecondition
}

func (w *world) storeDeletion(s *slot, uid *types.UID, d decision) error {
	switch {
	case s.pod == nil:
		return errNotFound
	case w.isAnother(s.pod, uid):
		w.count(d.by.name, "fails a UID precondition on", s.name)
		return errConflict
	}
	if s.pod.terminating {
		return nil
	}
	w.count(d.by.name, "restarts", s.name)
	w.checkDeletion(s, d)
	w.terminate(s)
	return nil
}

// scaleRequest is a write of spec.replicas, and maybe of spec.reserveOrdinals.
type scaleRequest struct {
	zone     *zone
	to       int
	reserved *ordinalSet // nil if the write leaves that field alone
	version  string      // the precondition
	dryRun   bool
	// onObject means that the webhook sees the whole StatefulSet, and not its /scale.
	onObject bool
	manager  string
	by       *process // nil for a person
	sent     time.Time
	reply    func(error)

	// reviewed and admitted are when the review that admitted it began and ended, or zero.
	reviewed, admitted time.Time
	// desired is the annotation desired-replicas that the webhook has added to it, if any.
	desired string
	// desiredReserved is what the webhook has made of the annotation desired-reserve-ordinals, if it has changed that.
	desiredReserved *string
}

// next returns the ordinals that the zone has after the write.
func (r *scaleRequest) next() ordinals {
	return ordinals{r.to, ptr.Deref(r.reserved, r.zone.set.reserved)}
}

func (r *scaleRequest) actor() string {
	if r.by == nil {
		return "person"
	}
	return r.by.name
}

// scale has a write reviewed before it checks the precondition, and again if the object
// changes meanwhile, as the API server does.
func (w *world) scale(r *scaleRequest) {
	old, began := r.zone.set, w.now
	r.reviewed = time.Time{}
	ownUpscale := r.by != nil && !old.losesTo(r.next())
	// To take a wish back, a person has to write the present count to /scale. On the object, that is no change.
	takesBack := w.ownBudget() && r.by == nil && r.to == old.replicas
	r.onObject = r.onObject && !takesBack
	if !w.webhooks || old.gone || (r.next() == old.ordinals && !takesBack) || ownUpscale || w.skipsScaleGuard(r) {
		w.storeScale(r)
		return
	}
	request := scaleReview(r, old, w.shown(r))
	w.review(request, r.sent, func(err error) {
		switch {
		case err != nil:
			r.reply(err)
		case r.zone.set != old && r.version == "":
			w.scale(r)
		default:
			asked := r.next()
			if request.patch != nil {
				r.applyPatch(request.patch)
			}
			if r.next() != asked {
				w.count(r.actor(), "is kept from scaling", r.zone.name)
			}
			r.reviewed, r.admitted = began, request.answered
			w.storeScale(r)
		}
	})
}

func (w *world) storeScale(r *scaleRequest) {
	z := r.zone
	if err := z.set.refuses(r.version); err != nil {
		r.reply(err)
		return
	}
	if !r.dryRun && r.next() != z.set.ordinals {
		w.count(r.actor(), r.describe(), z.name+" to "+r.next().String())
		w.checkScale(r)
		if w.violation != nil {
			return // the count may be more than the model has room for
		}
		w.noteGrowth(r)
		if w.rolloutGroup {
			w.changeVoters(z, r.to)
		}
		w.editSet(z, func(s *set) { s.ordinals, s.contested = r.next(), r.by == nil && z.managed() })
	}
	if !r.dryRun && r.desired != "" {
		w.count(r.actor(), "has a wish stored on", z.name+" for "+r.desired)
		w.editSet(z, func(s *set) { s.desired = r.desired })
	}
	if !r.dryRun && r.desiredReserved != nil {
		w.count(r.actor(), "has the ordinals to reserve stored on", z.name+" as '"+*r.desiredReserved+"'")
		w.editSet(z, func(s *set) { s.desiredReserved = *r.desiredReserved })
	}
	r.reply(nil)
}

func (r *scaleRequest) describe() string {
	switch now, next := r.zone.set.ordinals, r.next(); {
	case next.reserved != now.reserved && r.by == nil:
		return "changes the reserved ordinals of"
	case next.reserved&^now.reserved != 0:
		return "retires an ordinal of"
	case next.reserved != now.reserved:
		return "releases an ordinal of"
	case next.replicas < now.replicas:
		return "scales down"
	}
	return "scales up"
}

// guardsDelete reports whether the delete of a pod with that owner has to be judged.
// A pod that goes with its StatefulSet need not be, nor an orphan whose budget selects no StatefulSet at all.
func (w *world) guardsDelete(z *zone, owner types.UID, began time.Time) bool {
	if owner != "" {
		return owner == z.set.uid && !z.wasAway(began)
	}
	present := func(other *zone) bool { return w.covered(other) && !other.wasAway(time.Time{}) }
	return w.rolloutGroup || slices.ContainsFunc(w.zones, present)
}

// drain evicts a pod, or deletes it where that is guarded, and like kubectl asks again until it is gone.
func (w *world) drain(p *pod) {
	s, began := p.slot, w.now
	// A person gives up the drain of a data partition's only copy.
	if !s.holds(p) || s.pod.terminating || (!w.faulty() && w.onlyCopy(s)) {
		w.drains--
		return
	}
	if !w.webhooks {
		w.note("drain", "evicts, unguarded,", s.name)
		w.terminate(s)
		w.drains--
		return
	}
	request, what, decided := evictionReview(s), "evicts", began
	owner := s.pod.owner
	s.evictionAsked = true
	if w.guardDeletes && w.chance(50) {
		request, what = podDeletionReview(s.pod), "deletes, guarded,"
		// A guarded delete may be admitted under the decision that has just claimed the pod.
		decided = began.Add(-40 * time.Second)
	}
	w.review(request, began, func(err error) {
		if err == nil && s.holds(p) && !s.pod.terminating {
			w.count("drain", what, s.name)
			judged := request.hook != "guard-deletes" || w.guardsDelete(s.zone, owner, began)
			if judged && (w.safeToStop != "" || w.stepDown) {
				w.checkAnswers(decision{cause: eviction, began: decided}, s)
			}
			if judged && w.covered(s.zone) && !s.zone.numbered() {
				w.checkDeploymentEviction(decision{cause: eviction, began: decided}, s)
			} else if judged && w.covered(s.zone) {
				w.checkBudget(decision{cause: eviction, began: decided, made: request.answered}, s)
				if (owner != "" && s.pod.owner != "") || p.phase != pending { // a Pending orphan is evicted without a claim
					w.await(s)
				}
			}
			w.terminate(s)
		}
		w.after(w.between(5*time.Second, 6*time.Second), func() { w.drain(p) })
	})
}
