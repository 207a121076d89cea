package schedule

import (
	"cmp"
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
)

var (
	lastSuccess = prometheus.NewDesc("imagevault_schedule_last_success_timestamp_seconds",
		"When an ExportSchedule last finished a complete snapshot; 0 if it never has.", []string{"schedule"}, nil)
	overdue = prometheus.NewDesc("imagevault_schedule_overdue_seconds",
		"How long ago the first run since then was due; 0 if none was, or if the schedule is suspended.", []string{"schedule"}, nil)
)

func (r reconciler) measure(ctx context.Context, set kube.SetGauge) error {
	var schedules v1alpha1.ExportScheduleList
	if err := r.Client.List(ctx, &schedules, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for i := range schedules.Items {
		schedule := &schedules.Items[i]
		var succeeded int64
		if last := schedule.Status.LastSuccessfulTime; last != nil {
			succeeded = last.Unix()
		}
		set(lastSuccess, float64(succeeded), schedule.Name)
		set(overdue, overdueBy(schedule, r.Clock.Now()).Seconds(), schedule.Name)
	}
	return nil
}

// overdueBy lets one alert serve for hourly and for monthly schedules. An invalid schedule is due at once.
func overdueBy(schedule *v1alpha1.ExportSchedule, now time.Time) time.Duration {
	if schedule.Spec.Suspend {
		return 0
	}
	due := cmp.Or(schedule.Status.LastSuccessfulTime, &schedule.CreationTimestamp).Time
	if calendar, invalid := parseCalendar(&schedule.Spec, now); invalid == nil {
		due = calendar.next(due)
	}
	return max(now.Sub(due), 0)
}
