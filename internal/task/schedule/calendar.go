package schedule

import (
	"strings"
	"time"
	_ "time/tzdata" // the manager's image has no time zone files

	"github.com/robfig/cron/v3"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/work"
)

// calendar has the times of a schedule.
type calendar struct {
	cron cron.Schedule
	zone *time.Location
}

func parseCalendar(spec *v1alpha1.ExportScheduleSpec, now time.Time) (calendar, *work.Fault) {
	zone, err := time.LoadLocation(spec.TimeZone)
	if err != nil || zone == time.Local {
		return calendar{}, faultf("UnknownTimeZone", "spec.timeZone %q is not in the tz database. Give a name such as Europe/Berlin or UTC.", spec.TimeZone)
	}
	invalid := func(why string) (calendar, *work.Fault) {
		return calendar{}, faultf("InvalidSchedule", `spec.schedule %q is invalid: %s. Give five cron fields, as in "0 2 * * *".`, spec.Schedule, why)
	}
	if strings.Contains(spec.Schedule, "TZ=") { // the parser can panic on it
		return invalid("the time zone belongs in spec.timeZone")
	}
	parsed, err := cron.ParseStandard(spec.Schedule)
	if err != nil {
		return invalid(err.Error())
	}
	if interval, err := time.ParseDuration(strings.TrimPrefix(spec.Schedule, "@every ")); err == nil && interval < time.Second {
		return invalid("an interval is at least one second")
	}
	c := calendar{parsed, zone}
	if c.next(now).IsZero() {
		return invalid("that date never comes")
	}
	return c, nil
}

// next returns the first time after t, or zero if there is none within five years.
//
// When daylight saving time begins, the library skips a time of day that does not exist, and when it ends, the library
// repeats one. A nightly snapshot should be taken once each night, so such times are computed on a clock without shifts.
func (c calendar) next(t time.Time) time.Time {
	const everyHour = 1<<24 - 1
	if spec, ok := c.cron.(*cron.SpecSchedule); !ok || spec.Hour&everyHour == everyHour {
		return c.cron.Next(t.In(c.zone))
	}
	for wall := c.cron.Next(sameClockIn(t.In(c.zone), time.UTC)); !wall.IsZero(); wall = c.cron.Next(wall) {
		if at := sameClockIn(wall, c.zone); at.After(t) {
			return at
		}
	}
	return time.Time{}
}

func sameClockIn(t time.Time, zone *time.Location) time.Time {
	return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), t.Second(), 0, zone)
}

// latest returns the last time after since that is not after now, or zero if there is none.
func (c calendar) latest(since, now time.Time) (last time.Time) {
	passed := func(t time.Time) bool { return !t.IsZero() && !t.After(now) }
	// After a long pause, start from a recent time instead of stepping through all that were missed.
	for back := time.Hour; back < now.Sub(since)/2; back *= 2 {
		if passed(c.next(now.Add(-back))) {
			since = now.Add(-back)
			break
		}
	}
	for at := c.next(since); passed(at); at = c.next(at) {
		last = at
	}
	return last
}
