package schedule

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

func utc(t *testing.T, text string) time.Time {
	parsed, err := time.Parse("2006-01-02 15:04", text)
	require.NoError(t, err)
	return parsed
}

func mustParse(t *testing.T, schedule, zone string) calendar {
	c, invalid := parseCalendar(&v1alpha1.ExportScheduleSpec{Schedule: schedule, TimeZone: zone}, time.Now())
	require.Nil(t, invalid)
	return c
}

func TestTimesAcrossDaylightSavingShifts(t *testing.T) {
	for name, c := range map[string]struct {
		schedule, zone string
		times          []string
	}{
		"a skipped hour":         {"0 2 * * *", "Europe/Berlin", []string{"2027-03-27 01:00", "2027-03-28 01:00", "2027-03-29 00:00"}},
		"a repeated hour":        {"30 2 * * *", "Europe/Berlin", []string{"2027-10-30 00:30", "2027-10-31 01:30", "2027-11-01 01:30"}},
		"a skipped hour, west":   {"30 2 * * *", "America/New_York", []string{"2027-03-13 07:30", "2027-03-14 06:30", "2027-03-15 06:30"}},
		"a repeated hour, west":  {"30 1 * * *", "America/New_York", []string{"2027-11-06 05:30", "2027-11-07 05:30", "2027-11-08 06:30"}},
		"a skipped midnight":     {"@daily", "America/Havana", []string{"2027-03-13 05:00", "2027-03-14 04:00", "2027-03-15 04:00"}},
		"hourly stays hourly":    {"@hourly", "Europe/Berlin", []string{"2027-10-30 23:00", "2027-10-31 00:00", "2027-10-31 01:00", "2027-10-31 02:00"}},
		"an interval stays even": {"@every 24h", "Europe/Berlin", []string{"2027-03-27 12:00", "2027-03-28 12:00"}},
	} {
		calendar := mustParse(t, c.schedule, c.zone)
		for i, want := range c.times[1:] {
			assert.Equal(t, utc(t, want), calendar.next(utc(t, c.times[i])).UTC(), name)
		}
	}
}

func TestLatestSkipsWhatWasMissed(t *testing.T) {
	now := utc(t, "2027-06-15 12:00").Add(500 * time.Millisecond)
	for schedule, want := range map[string]string{"@every 1s": "2027-06-15 12:00", "56 * * * *": "2027-06-15 11:56", "0 2 * * *": "2027-06-15 02:00", "@yearly": "2027-01-01 00:00"} {
		calendar := mustParse(t, schedule, "UTC")
		assert.Equal(t, utc(t, want), calendar.latest(now.AddDate(-50, 0, 0), now).UTC(), schedule)
		assert.Zero(t, calendar.latest(utc(t, want), now), schedule)
	}
}

func TestBadSchedulesNameTheCause(t *testing.T) {
	for _, c := range []struct{ schedule, zone, says string }{
		{"0 2 * *", "UTC", "expected exactly 5 fields"},
		{"0 25 * * *", "UTC", "above maximum (23)"},
		{"0 0 30 2 *", "UTC", "never comes"},
		{"@every -1h", "UTC", "at least one second"},
		{"TZ=UTC", "UTC", "belongs in spec.timeZone"},
		{"@daily", "Europe/Berln", `"Europe/Berln" is not in the tz database`},
		{"@daily", "Local", "not in the tz database"},
	} {
		_, invalid := parseCalendar(&v1alpha1.ExportScheduleSpec{Schedule: c.schedule, TimeZone: c.zone}, time.Now())
		require.NotNil(t, invalid, c)
		assert.Contains(t, invalid.Message, c.says)
	}
}
