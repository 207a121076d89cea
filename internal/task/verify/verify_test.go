package verify

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/storestate"
	"github.com/imagevault/imagevault/internal/task"
)

func TestRoundBeginsWhenItsIntervalIsOverOrOnRequest(t *testing.T) {
	idleSince := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	for name, want := range map[string]struct {
		idleFor   time.Duration
		request   string
		suspended bool
		begins    bool
		wakeAfter time.Duration
	}{
		"too early":             {idleFor: time.Minute, wakeAfter: time.Hour},
		"due":                   {idleFor: time.Hour, begins: true},
		"suspended":             {idleFor: time.Hour, suspended: true},
		"requested":             {idleFor: time.Minute, request: "new", begins: true},
		"in the same second":    {request: "new", wakeAfter: time.Second},
		"a request of the past": {idleFor: time.Minute, request: "handled", wakeAfter: time.Hour},
	} {
		s := &task.Store{ImageStore: &v1alpha1.ImageStore{}, Timer: kube.Timer{Now: idleSince.Add(want.idleFor)}}
		s.Annotations = map[string]string{v1alpha1.AnnotationVerifyRequestedAt: want.request}
		s.Spec.Suspend = want.suspended
		s.Spec.Verify.Interval = &metav1.Duration{Duration: time.Hour}
		s.Status.Verify = v1alpha1.VerifyStatus{IdleSince: &metav1.Time{Time: idleSince}, HandledRequest: "handled"}
		storestate.Probed(s.ImageStore, "id", "", nil, idleSince)

		require.NoError(t, Task{}.Update(t.Context(), s))
		assert.Equal(t, want.begins, s.Status.Verify.Current != nil, name)
		assert.Equal(t, want.wakeAfter, max(s.Next.Sub(idleSince), 0), name)
	}
}

func TestOnlyARoundThatChecksEveryImageResetsTheAge(t *testing.T) {
	ready := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	s := &task.Store{ImageStore: &v1alpha1.ImageStore{}, Timer: kube.Timer{Now: ready}}
	storestate.Probed(s.ImageStore, "id", "", nil, ready)
	require.NoError(t, Task{}.Update(t.Context(), s))
	round := func(unchecked int32) {
		s.Now = s.Now.Add(time.Hour)
		s.Status.Verify.Current = &v1alpha1.VerifyProgress{VerifyRound: v1alpha1.VerifyRound{Present: 1, Unchecked: unchecked}}
		endRound(s)
		assert.Equal(t, s.Now, s.Status.Verify.IdleSince.Time, "the next round waits for its interval")
	}
	round(1)
	round(1)
	assert.Equal(t, ready, s.UnverifiedSince())
	round(0)
	assert.Equal(t, s.Now, s.UnverifiedSince())

	s.Now = s.Now.Add(time.Hour)
	s.Replaced = true
	s.Status.Previous = &v1alpha1.PreviousStore{CopiedUntil: &metav1.Time{Time: s.Now}}
	require.NoError(t, Task{}.Update(t.Context(), s))
	assert.Equal(t, s.Now, s.UnverifiedSince(), "a store that has just moved is not overdue")
}
