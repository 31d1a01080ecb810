package controller

import (
	"cmp"
	"time"

	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/guard"
)

// answerClusters starts to answer the questions that the operators of other clusters have put in the ledger.
func (rec *reconciliation) answerClusters() {
	mem, key, zone := rec.mem, rec.snap.Key, rec.snap.Zones[0].Name
	mem.mu.Lock()
	defer mem.mu.Unlock()
	for _, subject := range guard.OpenSubjects(rec.snap) {
		j := cmp.Or(mem.answers[subject], &job{})
		mem.answers[subject] = j
		if !j.due(time.Now()) {
			rec.reportJob(j)
			continue
		}
		j.running = true
		rec.background(func() {
			err := rec.Guard.Answer(mem.term.stopping, key, subject)
			mem.mu.Lock()
			defer mem.mu.Unlock()
			j.end(err, zone, "answering another cluster", group.VouchLifetime/2)
		})
	}
}
