package settings

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // The image has no database of time zones.

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/timing"
)

const (
	day             = 24 * time.Hour
	maxWindowLength = 1024
)

// Windows is the value of rollout-window. Without any window, a wave may start at any time.
type Windows []Window

// Window is a stretch of wall-clock time that comes back every week.
type Window struct {
	text string
	// days are the weekdays on which the window opens. It ends on the next day if to is not after from.
	days        [7]bool
	from, to    time.Duration
	location    *time.Location
	hasTimeZone bool // the text names a time zone
}

func (ws Windows) String() string {
	texts := make([]string, len(ws))
	for i, w := range ws {
		texts[i] = w.text
	}
	return display.Printable(strings.Join(texts, "; "))
}

// Contains reports whether a wave may start at that time.
func (ws Windows) Contains(t time.Time) bool {
	return len(ws) == 0 || slices.ContainsFunc(ws, func(w Window) bool { return w.contains(t) })
}

func (w Window) contains(t time.Time) bool {
	t = t.In(w.location)
	clock := time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute
	today := t.Weekday()
	if w.from < w.to {
		return w.days[today] && w.from <= clock && clock < w.to
	}
	return (w.days[today] && w.from <= clock) || (w.days[(today+6)%7] && clock < w.to)
}

// Opens is the first moment after now that lies in a window, given that now does not.
func (ws Windows) Opens(now time.Time) (first time.Time) {
	for _, w := range ws {
		consider := func(t time.Time) {
			if t.After(now) && w.contains(t) {
				first = timing.Earliest(first, t)
			}
		}
		// A window opens when the clock shows its start, under the UTC offset before or after a daylight saving change, or
		// when such a change makes the clock jump into the window.
		local := now.In(w.location)
		_, jump := local.ZoneBounds()
		consider(jump)
		midnight := time.Date(local.Year(), local.Month(), local.Day(), 0, 0, 0, 0, time.UTC)
		for _, t := range []time.Time{local, timing.Latest(local, jump)} {
			_, offset := t.Zone()
			for days := range time.Duration(16) { // a jump can skip one week's window
				consider(midnight.Add(days*day + w.from - time.Duration(offset)*time.Second))
			}
		}
	}
	return first.UTC()
}

var (
	windowForm = regexp.MustCompile(`^([A-Za-z,\s-]*?)[\s,]*(\d{1,2}):(\d\d)\s*-\s*(\d{1,2}):(\d\d)(?:\s+([\w/+-]+))?$`)
	dashes     = strings.NewReplacer("\u2013", "-", "\u2014", "-", "\u00a0", " ")
)

func parseWindows(text string) (windows Windows, err error) {
	for part := range strings.SplitSeq(strings.Trim(dashes.Replace(text), "; "), ";") {
		w, err := parseWindow(strings.TrimSpace(part))
		if err != nil {
			return nil, fmt.Errorf("%w; write days, hours and a time zone, such as Mon-Fri 09:00-16:00 Europe/Berlin", err)
		}
		windows = append(windows, w)
		if w.hasTimeZone != windows[0].hasTimeZone {
			return nil, errors.New("names a time zone for only some of its windows; write one after each")
		}
	}
	return windows, nil
}

func parseWindow(text string) (w Window, err error) {
	parts := windowForm.FindStringSubmatch(text)
	if parts == nil {
		return w, errors.New("is not a window")
	}
	clock := func(hours, minutes string) (time.Duration, bool) {
		h, _ := strconv.Atoi(hours)
		m, _ := strconv.Atoi(minutes)
		d := time.Duration(h*60+m) * time.Minute
		return d, m < 60 && d <= day
	}
	from, fromOK := clock(parts[2], parts[3])
	to, toOK := clock(parts[4], parts[5])
	switch {
	case !fromOK || !toOK || from == day:
		return w, errors.New("has an invalid time")
	case from == to:
		return w, errors.New("starts when it ends, where a whole day is 00:00-24:00")
	}
	w = Window{text: text, from: from, to: to, hasTimeZone: parts[6] != ""}
	w.days, err = parseDays(parts[1])
	if err == nil {
		w.location, err = loadLocation(parts[6])
	}
	return w, err
}

func parseDays(text string) (days [7]bool, err error) {
	for span := range strings.SplitSeq(cmp.Or(text, "Mon-Sun"), ",") {
		start, end, isRange := strings.Cut(span, "-")
		if !isRange {
			end = start
		}
		first, last := weekday(start), weekday(end)
		if first < 0 || last < 0 {
			return days, fmt.Errorf("has %q, which is not a day or range of days", strings.TrimSpace(span))
		}
		days[last] = true
		for ; first != last; first = (first + 1) % 7 {
			days[first] = true
		}
	}
	return days, nil
}

func weekday(text string) time.Weekday {
	text = strings.ToLower(strings.TrimSpace(text))
	for d := range time.Weekday(7) {
		if len(text) >= 2 && strings.HasPrefix(strings.ToLower(d.String()), text) {
			return d
		}
	}
	return -1
}

// locations caches time zones, so that their rules are not read again at every change of a StatefulSet.
var locations sync.Map

var wordStart = regexp.MustCompile(`(^|[/_-])[a-z]`)

func loadLocation(name string) (*time.Location, error) {
	titled := wordStart.ReplaceAllStringFunc(strings.ToLower(name), strings.ToUpper)
	for _, spelling := range []string{name, titled, strings.ToUpper(name)} {
		cached, _ := locations.Load(spelling)
		if location, known := cached.(*time.Location); known {
			return location, nil
		}
		// Local would differ between the operator and the CLI.
		if location, err := time.LoadLocation(spelling); err == nil && spelling != "Local" {
			locations.Store(spelling, location)
			return location, nil
		}
	}
	return nil, fmt.Errorf("has the unknown time zone %q", name)
}
