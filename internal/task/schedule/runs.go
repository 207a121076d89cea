package schedule

import (
	"context"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
)

// A run has no owner reference, since the garbage collector would then delete it with its schedule. These
// annotations tie it to the schedule instead.
const (
	annotationScheduleUID = "imagevault.dev/schedule-uid"
	// annotationRunUID has the run's own UID, and so gives away a copy of it, such as one that was restored from a
	// backup. Deleting a copy could delete the original's snapshot.
	annotationRunUID      = "imagevault.dev/run-uid"
	annotationScheduledAt = "imagevault.dev/scheduled-at"

	// labelVeleroExclude keeps runs out of Velero's backups. Restored without its status, each would run again.
	labelVeleroExclude = "velero.io/exclude-from-backup"
)

// run is a ClusterImageExport that a schedule has created.
type run struct {
	*v1alpha1.ClusterImageExport
	scheduledAt time.Time
}

// shorten returns a name of at most limit characters that still differs from those of other schedules.
func shorten(name string, limit int) string {
	if len(name) <= limit {
		return name
	}
	suffix := "-" + kube.Hash(name)[:8]
	return strings.TrimRight(name[:limit-len(suffix)], ".-") + suffix
}

func labelOf(schedule *v1alpha1.ExportSchedule) string {
	return shorten(schedule.Name, validation.LabelValueMaxLength)
}

// newRun names the run after its time, so that a second attempt to create it collides with the first.
func newRun(schedule *v1alpha1.ExportSchedule, at time.Time) run {
	suffix := at.UTC().Format("-20060102-150405")
	return run{&v1alpha1.ClusterImageExport{
		ObjectMeta: metav1.ObjectMeta{
			Name:        shorten(schedule.Name, validation.LabelValueMaxLength-len(suffix)) + suffix,
			Labels:      map[string]string{v1alpha1.LabelSchedule: labelOf(schedule), labelVeleroExclude: "true"},
			Annotations: map[string]string{annotationScheduleUID: string(schedule.UID), annotationScheduledAt: at.UTC().Format(time.RFC3339)},
		},
		Spec: *schedule.Spec.Template.DeepCopy(),
	}, at}
}

// listRuns returns the runs that this very schedule has created, newest first.
func listRuns(ctx context.Context, reader client.Reader, schedule *v1alpha1.ExportSchedule) (runs []run, _ error) {
	var list v1alpha1.ClusterImageExportList
	if err := reader.List(ctx, &list, client.MatchingLabels{v1alpha1.LabelSchedule: labelOf(schedule)}); err != nil {
		return nil, err
	}
	for i := range list.Items {
		export := &list.Items[i]
		at, err := time.Parse(time.RFC3339, export.Annotations[annotationScheduledAt])
		r := run{export, at}
		// The UID is known only after creation, so a crash can leave a run without it.
		original := r.hasOwnUID() || export.Annotations[annotationRunUID] == "" && export.Name == newRun(schedule, at).Name
		if err == nil && original && export.Annotations[annotationScheduleUID] == string(schedule.UID) {
			runs = append(runs, r)
		}
	}
	slices.SortFunc(runs, func(a, b run) int { return b.scheduledAt.Compare(a.scheduledAt) })
	return runs, nil
}

func (r run) hasOwnUID() bool { return r.Annotations[annotationRunUID] == string(r.UID) }

func (r run) deleting() bool { return r.DeletionTimestamp != nil }

func (r run) active() bool { return r.Status.CompletionTime == nil && !r.deleting() }

func (r run) ended() bool { return r.Status.CompletionTime != nil }

// complete is true if the run's snapshot has every image.
func (r run) complete() bool { return r.Status.Phase == v1alpha1.PhaseExported }

// partial is true if the run has a snapshot that lacks some images.
func (r run) partial() bool { return r.Status.Phase == v1alpha1.PhaseFailed && r.Status.Succeeded > 0 }

// storeReplaced is true if the run failed because its store was emptied or pointed elsewhere. Its snapshot may be whole.
func (r run) storeReplaced() bool {
	return kube.Ready(r.Status.Conditions).Reason == v1alpha1.ReasonStoreReplaced
}

// isIn reports whether all that the run has written is in the store, at its present location.
func (r run) isIn(store *v1alpha1.ImageStore) bool {
	return store != nil && r.Spec.Store == store.Name && (r.Status.Snapshot == nil || r.Status.Snapshot.StoreID == store.Status.ID)
}
