// Package status tells people what Echelon does and what it waits for.
package status

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"echelon.dev/echelon/internal/group"
)

const (
	// rewordAfter limits how often a reason is repeated when only its wording changes, as an error's may.
	rewordAfter = time.Minute
	// remindAfter repeats a reason that lasts before its Event expires, which by default takes an hour.
	remindAfter = 30 * time.Minute
)

// Events takes a reason to the StatefulSet's Events. It must not block.
type Events interface {
	Emit(set *group.Set, reason *group.Reason)
}

// Reporter gives each reason once, as a log line and an Event.
type Reporter struct {
	log    *slog.Logger
	events Events

	mu       sync.Mutex
	standing map[group.Key]map[identity]told
}

type identity struct {
	code         group.Code
	zone, object string
}

type told struct {
	message string
	until   time.Time
	at      time.Time
}

// NewReporter makes a Reporter.
func NewReporter(log *slog.Logger, events Events) *Reporter {
	return &Reporter{log: log, events: events, standing: map[group.Key]map[identity]told{}}
}

// Announce reports a change that was made.
func (r *Reporter) Announce(set *group.Set, reason *group.Reason) {
	level := slog.LevelInfo
	if reason.Code.Warning() {
		level = slog.LevelWarn
	}
	attrs := []slog.Attr{slog.String("reason", string(reason.Code)), slog.String("namespace", set.Namespace),
		slog.String("group", set.Key().Name), slog.String("statefulset", set.Name), slog.String("object", reason.Object)}
	if !reason.Until.IsZero() {
		attrs = append(attrs, slog.String("until", group.Stamp(reason.Until)))
	}
	r.log.LogAttrs(context.Background(), level, reason.Message, attrs...)
	r.events.Emit(set, reason)
}

// Report takes all that a group is waiting for now, and announces what is new.
// A pod that is down and holds nothing back is not Echelon's news to tell.
func (r *Reporter) Report(g *group.Group, reasons []*group.Reason, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before, after := r.standing[g.Key], map[identity]told{}
	for _, reason := range reasons {
		id, z := identity{reason.Code, reason.Zone, reason.Object}, g.Zone(reason.Zone)
		if _, repeated := after[id]; repeated || z == nil || reason.Code == group.PodsNotReady {
			continue
		}
		last, known := before[id]
		reworded := last.message != reason.Message
		if age := now.Sub(last.at); !known || age >= remindAfter || (reworded && (age >= rewordAfter || !last.until.Equal(reason.Until))) {
			r.Announce(z.Set, reason)
			last = told{reason.Message, reason.Until, now}
		}
		after[id] = last
	}
	if r.standing[g.Key] = after; len(after) == 0 {
		delete(r.standing, g.Key)
	}
}
