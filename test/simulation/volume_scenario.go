package simulation

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
)

// volumeRules says how a scenario's volumes grow. The zero value stands for one without claims.
type volumeRules struct {
	volumes bool
	// offline means that a file system grows only when a pod mounts it.
	offline bool
	// growsTemplates puts the annotation grow-volumes on the native StatefulSets.
	growsTemplates bool
	// expansionTrouble is the percentage of expansions that are slow, or that fail for a while.
	expansionTrouble int
	// quotaIsFull refuses to raise any claim of the last zone until the faults end.
	quotaIsFull bool
}

// gibibytes is the size of a volume.
type gibibytes int

const (
	firstSize gibibytes = 10
	// largestVolume is the most that the driver can make.
	largestVolume gibibytes = 500
)

func (g gibibytes) String() string { return strconv.Itoa(int(g)) + "Gi" }

func (g gibibytes) quantity() resource.Quantity {
	return *resource.NewQuantity(int64(g)<<30, resource.BinarySI)
}

func sizeOf(q resource.Quantity) gibibytes { return gibibytes(q.Value() >> 30) }

func drawVolumeScenario(d dice) *scenario {
	s := pick(d, drawScenario, drawScenario, drawScenario, drawScenario, drawGroupScenario, drawInPlaceScenario,
		drawKindsScenario)(d)
	if s.layout == badNeighbour {
		s.layout = oneGroup
	}
	s.volumeRules = volumeRules{
		volumes: true, offline: d.chance(40), growsTemplates: d.chance(55),
		expansionTrouble: pick(d, 0, 0, 20, 50), quotaIsFull: d.chance(10),
	}
	// Only the ledger has the share of a zone that is being recreated, and growth does not wait for the ledger.
	s.shares = s.shares && !s.growsTemplates
	return s
}

// growVolumes has a person ask for a larger size. They may mistype it, and correct that later.
func (w *world) growVolumes() {
	next := func() {
		w.largestAsked += firstSize
		w.askForSize(w.largestAsked)
	}
	if !w.chance(25) {
		next()
		return
	}
	w.tally["asks for a size that cannot be made"]++
	w.askForSize(2 * largestVolume)
	w.actLater(w.spread(time.Second, 3*time.Minute), next)
}

// shrinkVolumes has a person ask for less than before, for a while.
func (w *world) shrinkVolumes() {
	z := w.anyZone()
	if z.set.volumeSize == 0 {
		return
	}
	w.tally["asks for a smaller size"]++
	w.annotateSize(z, w.largestAsked-firstSize/2)
	w.actLater(w.spread(time.Second, 3*time.Minute), func() { w.annotateSize(z, w.askedSize) })
}

func (w *world) askForSize(size gibibytes) {
	w.askedSize = size
	inTemplate := w.webhooks && w.chance(60)
	for _, z := range w.zones {
		if inTemplate && z.growsTemplate {
			w.applyTemplateSize(z)
		} else if z.numbered() {
			w.annotateSize(z, size)
		}
	}
}

func (w *world) annotateSize(z *zone, size gibibytes) {
	w.count("person", "annotates the size of", z.name+" as "+size.String())
	w.editSet(z, func(s *set) { s.volumeSize = size })
}

// applyTemplateSize applies a manifest with the latest size in its claim template, until that is stored.
func (w *world) applyTemplateSize(z *zone) {
	old, size := z.set, w.askedSize
	again := func() { w.actLater(w.between(time.Second, 10*time.Second), func() { w.applyTemplateSize(z) }) }
	switch {
	case z.retired:
		return
	case old.gone:
		again()
		return
	case size <= old.templateSize:
		w.annotateSize(z, size)
		return
	}
	request := templateReview(old, size)
	w.pendingActions++
	w.review(request, w.now, func(err error) {
		w.pendingActions--
		if err != nil || z.set != old {
			again()
			return
		}
		kept, annotated := patchedSizes(request.patch)
		if kept != old.templateSize || annotated != size {
			w.violate(SizeAsAsked, "the webhook makes a template of %s and an annotation of %s out of %s", kept, annotated, size)
		}
		w.count("person", "raises the claim template of", z.name+" to "+size.String())
		w.lastWrite = w.now
		w.editSet(z, func(s *set) { s.volumeSize = annotated })
	})
}

// patchedSizes returns what the webhook's JSON patch writes to the claim template, and to the annotation.
func patchedSizes(patch []byte) (template, annotation gibibytes) {
	var operations []struct {
		Path  string
		Value any
	}
	if patch != nil {
		must(json.Unmarshal(patch, &operations))
	}
	for _, op := range operations {
		text, _ := op.Value.(string)
		switch op.Path {
		case "/spec/volumeClaimTemplates/0/spec/resources/requests/storage":
			template = sizeOf(resource.MustParse(text))
		case "/metadata/annotations/echelon.dev~1volume-size":
			annotation = sizeOf(resource.MustParse(strings.TrimPrefix(text, claimTemplate+"=")))
		}
	}
	return template, annotation
}

// createIfLost has a person look at a zone that is being recreated, and apply its manifest if all its pods are lost.
func (w *world) createIfLost(z *zone) {
	uid := z.set.uid
	w.after(time.Minute, func() {
		switch {
		case z.set.uid != uid:
		case w.hasCopiedPod(z):
			w.createIfLost(z)
		default:
			w.count("person", "applies the manifest of the lost", z.name)
			w.lastWrite = w.now
			w.createSet(z)
		}
	})
}

// remountByHand has a person restart a pod that has to mount its volume again, and that no rollout may restart.
// It reports whether there was one.
func (w *world) remountByHand() bool {
	for s := range w.slots {
		if s.claim == nil || s.claim.stage != awaitsNode || !s.pod.up() {
			continue
		}
		if w.onlyCopy(s) || (s.position() < w.partition && s.pod.settledRevision() != s.zone.set.template) {
			w.count("person", "restarts, for its file system,", s.name)
			w.lastWrite = w.now
			w.terminate(s)
			return true
		}
	}
	return false
}
