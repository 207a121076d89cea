package main

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/selection"
)

// registerSnapshotFlags adds the flags that choose a snapshot. The verb says what the command does with it.
func registerSnapshotFlags(cmd *cobra.Command, query *selection.SnapshotQuery, verb string) {
	cmd.Flags().Var((*nonEmpty)(&query.Name), "snapshot", verb+" what the snapshot with this `NAME` or holder has, with its tags as they were")
	cmd.Flags().Var((*timeFlag)(&query.At), "at", verb+" the last snapshot taken at or before `TIME`: "+timeExamples)
	cmd.Flags().StringVarP(&query.Namespace, "namespace", "n", "", verb+" only what this `NAMESPACE` referred to in the snapshot")
	cmd.MarkFlagsMutuallyExclusive("snapshot", "at")
}

func checkSnapshotFlags(query selection.SnapshotQuery) error {
	if query.Namespace != "" && !query.Given() {
		return errors.New("--namespace needs --snapshot or --at, since only a snapshot knows of namespaces")
	}
	return nil
}

const timeExamples = "2026-12-22, '2026-12-22 14:30', 2026-12-22T14:30:00Z, '36h ago' or now"

// timeFlag is a flag that parseTime reads.
type timeFlag time.Time

func (*timeFlag) Type() string { return "time" }

func (f *timeFlag) String() string {
	if time.Time(*f).IsZero() {
		return ""
	}
	return time.Time(*f).Format(time.RFC3339)
}

func (f *timeFlag) Set(text string) error {
	at, err := parseTime(text, time.Now())
	*f = timeFlag(at)
	return err
}

// parseTime reads a time in now's zone, unless the text has an offset. A day or a minute means its last second, so
// that it includes a snapshot that was taken during it.
func parseTime(text string, now time.Time) (time.Time, error) {
	if text == "now" {
		return now, nil
	}
	if duration, relative := strings.CutSuffix(text, " ago"); relative {
		if ago, err := time.ParseDuration(duration); err == nil && ago >= 0 {
			return now.Add(-ago), nil
		}
	}
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		return time.Date(day.Year(), day.Month(), day.Day(), 23, 59, 59, 0, now.Location()), nil
	}
	for layout, rest := range map[string]time.Duration{"2006-01-02T15:04": 59 * time.Second, "2006-01-02T15:04:05": 0} {
		for _, zone := range []string{"", "Z07:00"} {
			if at, err := time.ParseInLocation(layout+zone, strings.Replace(text, " ", "T", 1), now.Location()); err == nil && !at.IsZero() {
				return at.Add(rest), nil
			}
		}
	}
	return time.Time{}, errors.New("want a time such as " + timeExamples)
}
