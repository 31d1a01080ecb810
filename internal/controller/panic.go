package controller

import (
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/panics"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/status"
)

// containPanic runs a group's reconcile or its background work. After a panic, that group's memory is discarded,
// as it would be if the operator restarted.
func (c *Controller) containPanic(key group.Key, mem *groupMemory, work func()) {
	err := panics.Catch(func() error {
		work()
		return nil
	})
	if err == nil {
		return
	}
	mem.discarded.Store(true)
	c.Queue.AddAfter(key, maxBackoff)
	c.Metrics.observe(key, 0, true)
	// The report reads the same objects, so it may hit the same bug.
	_ = panics.Catch(func() error {
		c.reportPanic(key, err)
		return nil
	})
}

func (c *Controller) reportPanic(key group.Key, err error) {
	snap := c.Guard.Peek(key)
	if len(snap.Zones) == 0 {
		return
	}
	why := reason.New(reason.InternalError, snap.Zones[0].Name, "operator",
		"the work on this group failed and will be tried again: %s", display.Printable(err.Error()))
	why.Since = time.Now().UTC().Truncate(time.Second)
	c.Reporter.Report(snap, []*reason.Reason{why}, time.Now())
	c.board.Post(status.Input{Snapshot: snap}, []*reason.Reason{why})
}
