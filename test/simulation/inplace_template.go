package simulation

import (
	"fmt"
)

// The containers of a pod, in a scenario with updates in place.
const (
	appContainer = iota
	sidecar
	containerCount
)

var containerNames = [containerCount]string{"app", "sidecar"}

// podTemplate is the content of a revision.
type podTemplate struct {
	containers [containerCount]container
	// checksum is an annotation, which no update in place may change.
	checksum int
}

// container holds what can change in a running container.
type container struct {
	// image is the revision that brought it. The application's image decides whether a pod crashes or is unhealthy.
	image revision
	resources
}

// resources is a request in millicores, and a limit in MiB.
type resources struct{ cpu, memory int }

var firstTemplate = podTemplate{containers: [containerCount]container{
	{1, resources{cpu: 500, memory: 1000}}, {1, resources{cpu: 100, memory: 200}},
}}

func (t podTemplate) resources() (all [containerCount]resources) {
	for i, c := range t.containers {
		all[i] = c.resources
	}
	return all
}

func (t podTemplate) String() string {
	text := fmt.Sprintf("checksum %d", t.checksum)
	for i, c := range t.containers {
		text += fmt.Sprintf(", %s %s %dm %dMi", containerNames[i], c.image, c.cpu, c.memory)
	}
	return text
}

// draftTemplate gives a new revision its content. Each value that it changes is one that no other revision has.
func (w *world) draftTemplate(r revision) {
	t, n := w.templates[w.zones[0].set.template], int(w.revisions)
	if w.chance(25) {
		t = firstTemplate // It takes the last changes back, and makes others.
	}
	app, side := &t.containers[appContainer], &t.containers[sidecar]
	newImage := func() { app.image = r }
	moreCPU := func() { app.cpu = 500 + n }
	moreMemory := func() { app.memory = 1000 + n }
	for range pick(w.dice, 1, 1, 2, 3) {
		pick(w.dice, newImage, newImage, newImage, moreCPU, moreCPU, moreCPU, moreMemory, moreMemory, moreMemory,
			func() { app.memory = 1000 - n }, func() { side.image = revision(n) }, func() { side.cpu = 100 + n },
			func() { t.checksum = n })()
	}
	if r.bad() || app.image.bad() {
		newImage()
	}
	w.templates[r] = t
	w.noteDetail("person", "drafts", r.String()+":", t.String())
}
