// Package status tells people what Echelon does and what it waits for.
package status

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/group"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/timing"
	"echelon.dev/echelon/internal/workload"
)

const (
	// rewordAfter limits how often a reason is repeated when only its wording changes, as an error's may.
	rewordAfter = time.Minute
	// transientFor is how long the ordinary waits of a wave may last before they are announced. It is also how long a new
	// wording has to stay the same, if it comes from the cluster and not from an error.
	transientFor = time.Second
	// remindAfter is when a lasting reason is repeated. That is before its Event expires, by default after an hour.
	remindAfter = 30 * time.Minute
)

// Events records a reason as an Event on the StatefulSet. It must not block.
type Events interface {
	Emit(w *workload.Workload, why *reason.Reason)
}

// Reporter announces each reason once, as a log line and an Event.
type Reporter struct {
	log    *slog.Logger
	events Events

	mu     sync.Mutex
	active map[group.Key]map[identity]announcement
}

type identity struct {
	code         reason.Code
	zone, object string
}

type announcement struct {
	message string
	until   time.Time
	private bool
	at      time.Time // zero if the reason has not been announced yet
	// next is the latest wording, which may not have been announced yet, and since is when it first appeared.
	next  string
	since time.Time
}

// dueAt returns when a reason should next be announced.
func (a announcement) dueAt(snap *group.Snapshot, why *reason.Reason) time.Time {
	transient := why.Code == reason.ZoneRecovering || why.Code == reason.OtherZoneDown ||
		why.Code == reason.StatusStale || why.Code == reason.ZoneAbsent || awaitsCheck(snap, why) ||
		why.Code == reason.AwaitingCluster || why.Code.IsAboutCluster()
	switch {
	case a.at.IsZero() && !transient:
		return a.since
	case a.message == why.Message, !a.at.IsZero() && waitsForItsTurn(why.Code):
		return a.at.Add(remindAfter)
	case !a.at.IsZero() && !a.until.Equal(why.Until):
		return a.since
	case why.Private && a.private:
		return a.at.Add(rewordAfter)
	}
	return a.since.Add(transientFor)
}

// waitsForItsTurn reports whether a zone gets that reason once for each zone that goes before it. It is announced as
// one wait, since the Events would otherwise grow with the square of the number of zones.
func waitsForItsTurn(code reason.Code) bool { return code == reason.OtherZoneScalingDown }

// awaitsCheck reports whether the reason may only say that a check has yet to answer.
func awaitsCheck(snap *group.Snapshot, why *reason.Reason) bool {
	return snap.RolloutGroup != nil && !why.Private &&
		(why.Code == reason.BeforeRestart || why.Code == reason.AfterRestart)
}

// NewReporter makes a Reporter.
func NewReporter(log *slog.Logger, events Events) *Reporter {
	return &Reporter{log: log, events: events, active: map[group.Key]map[identity]announcement{}}
}

// Announce reports a change that was made.
func (r *Reporter) Announce(w *workload.Workload, why *reason.Reason) {
	level := slog.LevelInfo
	if why.Code.Fault() {
		level = slog.LevelWarn
	}
	attrs := []slog.Attr{slog.String("reason", string(why.Code)), slog.String("namespace", w.Namespace),
		slog.String("group", group.KeyOf(w).Name), slog.String("statefulset", w.Name), slog.String("object", why.Object)}
	if !why.Until.IsZero() {
		attrs = append(attrs, slog.String("until", display.Time(why.Until)))
	}
	r.log.LogAttrs(context.Background(), level, why.Message, attrs...)
	r.events.Emit(w, why)
}

// Report takes all the current reasons of a group, and announces the new ones. It returns when to call it again, or
// zero. It does not announce a pod that is down but blocks nothing.
func (r *Reporter) Report(snap *group.Snapshot, reasons []*reason.Reason, now time.Time) (again time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before, after := r.active[snap.Key], map[identity]announcement{}
	for _, why := range reasons {
		id, z := identity{why.Code, why.Zone, why.Object}, snap.Zone(why.Zone)
		if waitsForItsTurn(why.Code) {
			id.object, _, _ = strings.Cut(why.Object, "/") // Waiting for a pod's decommission is news all the same.
		}
		if z == nil && (why.Code == reason.ZoneAbsent || why.Code.IsAboutCluster()) && len(snap.Zones) > 0 {
			z = snap.Zones[0] // an Event needs an object that exists
		}
		// The operator replica that finds that probes are blocked reports that itself.
		_, repeated := after[id]
		if repeated || z == nil || why.Code == reason.PodsNotReady || why.Code == reason.ProbesBlocked {
			continue
		}
		last := before[id]
		if last.next != why.Message {
			last.next, last.since = why.Message, now
		}
		if due := last.dueAt(snap, why); now.Before(due) {
			again = timing.Earliest(again, due)
		} else {
			r.Announce(z.Workload, why)
			last.message, last.until, last.private, last.at = why.Message, why.Until, why.Private, now
		}
		after[id] = last
	}
	for id, last := range before {
		// Such a wait may break off for a moment, between the end of one zone's turn and the start of the next.
		if _, lasts := after[id]; !lasts && waitsForItsTurn(id.code) && len(reasons) > 0 {
			after[id] = last
		}
	}
	r.active[snap.Key] = after
	if len(after) == 0 {
		delete(r.active, snap.Key)
	}
	return again
}
