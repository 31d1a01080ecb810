package settings_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func windowsOf(t *testing.T, text string) settings.Windows {
	t.Helper()
	s := settingsOf(plain.Annotate(settings.KeyWindow, text))
	require.Empty(t, s.Problems)
	return s.Windows
}

func utc(t *testing.T, text string) time.Time {
	t.Helper()
	at, err := time.Parse("Mon 2006-01-02 15:04", text)
	require.NoError(t, err)
	require.Equal(t, text[:3], at.Format("Mon"))
	return at
}

// Berlin's clocks skip from 02:00 to 03:00 on 29 March 2026, and go back from 03:00 to 02:00 on 25 October.
func TestWhenARolloutWindowIsOpen(t *testing.T) {
	const office, night, open = "Mon-Fri 09:00-16:00 Europe/Berlin", "Fri 22:00-04:00", ""
	for name, tc := range map[string]struct{ window, now, opens string }{
		"without a window any time is allowed":               {"", "Sun 2026-03-01 03:00", open},
		"a window's first minute is inside":                  {office, "Wed 2026-03-04 08:00", open},
		"the minute before a window is outside":              {office, "Wed 2026-03-04 07:59", "Wed 2026-03-04 08:00"},
		"a window's last minute is inside":                   {office, "Wed 2026-03-04 14:59", open},
		"a window's end is outside":                          {office, "Wed 2026-03-04 15:00", "Thu 2026-03-05 08:00"},
		"a weekend is skipped":                               {office, "Fri 2026-03-06 15:00", "Mon 2026-03-09 08:00"},
		"a window follows the change to summer time":         {office, "Fri 2026-03-27 15:00", "Mon 2026-03-30 07:00"},
		"a window follows the change to winter time":         {office, "Fri 2026-10-23 14:00", "Mon 2026-10-26 08:00"},
		"an overnight window runs into the next morning":     {night, "Sat 2026-03-07 03:59", open},
		"an overnight window excludes its own day's morning": {night, "Fri 2026-03-06 03:00", "Fri 2026-03-06 22:00"},
		"an overnight window excludes the next evening":      {night, "Sat 2026-03-07 23:00", "Fri 2026-03-13 22:00"},
		"an overnight window runs into the next week":        {"Sat 23:00-01:00", "Sun 2026-03-08 00:30", open},
		"a range of days runs into the next week":            {"Fri-Mon 00:00-24:00", "Sun 2026-03-08 23:59", open},
		"a range of days ends after its last day": {
			"Fri-Mon 00:00-24:00", "Tue 2026-03-10 00:00", "Fri 2026-03-13 00:00",
		},
		"days are those of the window's time zone": {"Mon 08:00-10:00 Pacific/Auckland", "Sun 2026-03-08 19:30", open},

		"a start that is skipped opens with the jump": {
			"Sun 02:30-04:00 Europe/Berlin", "Sun 2026-03-29 00:00", "Sun 2026-03-29 01:00",
		},
		"a window that is skipped waits for next week": {
			"Sun 02:00-03:00 Europe/Berlin", "Sat 2026-03-28 12:00", "Sun 2026-04-05 00:00",
		},
		"an hour that repeats opens twice": {"Sun 02:15-02:45 Europe/Berlin", "Sun 2026-10-25 00:45", "Sun 2026-10-25 01:15"},

		"the earliest of several windows opens first": {
			"Mon 09:00-10:00; Thu,Sat 9:00-10:00", "Wed 2026-03-04 12:00", "Thu 2026-03-05 09:00",
		},
		"case, spaces and dashes do not matter": {
			"monday – FRIDAY, 09:00 - 16:00 america/new_york", "Wed 2026-03-04 12:00", "Wed 2026-03-04 14:00",
		},
	} {
		t.Run(name, func(t *testing.T) {
			windows, now := windowsOf(t, tc.window), utc(t, tc.now)
			require.Equal(t, tc.opens == open, windows.Contains(now))
			if tc.opens != open {
				require.Equal(t, utc(t, tc.opens), windows.Opens(now))
			}
		})
	}
}

func TestAWindowOpensAtTheFirstMomentInsideIt(t *testing.T) {
	const quarter = 15 * time.Minute
	for r := range gt.Seeds(t, 300) {
		zone := gt.Pick(r, "Europe/Berlin", "America/New_York", "America/Santiago", "America/Havana", "Australia/Lord_Howe",
			"Africa/Casablanca", "Asia/Kathmandu")
		location, err := time.LoadLocation(zone)
		require.NoError(t, err)
		// Clocks change at night and on weekends, so most windows lie there.
		from := gt.Pick(r, r.IntN(16), 92+r.IntN(4), r.IntN(96))
		to := (from + 1 + r.IntN(gt.Pick(r, 4, 95))) % 96
		text := fmt.Sprintf("%s %d:%02d-%d:%02d %s", gt.Pick(r, "Sun", "Sat", "Sat-Sun", "Mon-Fri", ""), from/4, from%4*15,
			to/4, to%4*15, zone)
		windows := windowsOf(t, text)

		now := gt.Now.AddDate(0, r.IntN(60), 0)
		if _, change := now.In(location).ZoneBounds(); !change.IsZero() {
			now = change.UTC().Truncate(quarter).Add(-time.Duration(r.IntN(gt.Pick(r, 12, 800))) * quarter)
		}
		for windows.Contains(now) {
			now = now.Add(quarter)
		}
		want := now
		for !windows.Contains(want) {
			want = want.Add(quarter)
		}
		require.Equal(t, want, windows.Opens(now.Add(time.Second)), "%s at %s", text, now)
	}
}
