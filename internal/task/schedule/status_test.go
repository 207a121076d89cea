package schedule

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

func TestASnapshotThatTheStoreHasLostIsNotTheLastSuccess(t *testing.T) {
	// lastSuccess takes the runs newest first, and names each after its letter. R was the last success.
	lastSuccess := func(letters string) (string, *metav1.Time) {
		s := &state{now: time.Now(), schedule: &v1alpha1.ExportSchedule{
			Status: v1alpha1.ExportScheduleStatus{LastSnapshot: "R", LastSuccessfulTime: new(metav1.Now())},
		}}
		for _, letter := range letters {
			r := runOf(letter)
			r.Name = string(letter)
			s.runs = append(s.runs, r)
		}
		s.updateStatus(nil)
		return s.schedule.Status.LastSnapshot, s.schedule.Status.LastSuccessfulTime
	}
	name, at := lastSuccess("R")
	assert.Empty(t, name)
	assert.Nil(t, at)
	name, _ = lastSuccess("RC")
	assert.Equal(t, "C", name)
	name, _ = lastSuccess("")
	assert.Equal(t, "R", name, "a run that has only expired still counts")
}
