package replication

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/storestate"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

var passed = metav1.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// justSynced returns a replica and its source after a complete pass.
func justSynced() (*task.Store, *source) {
	s := &task.Store{ImageStore: &v1alpha1.ImageStore{}, Timer: kube.Timer{Now: passed.Time}}
	src := &source{Peer: &jobs.Peer{ImageStore: &v1alpha1.ImageStore{}}}
	storestate.Probed(s.ImageStore, "replica", "", nil, passed.Time)
	storestate.Probed(src.ImageStore, "source", "", nil, passed.Time)
	s.Status.Replication.LastPass = &v1alpha1.ReplicationPass{StartedAt: passed, FinishedAt: passed}
	return s, src
}

func TestPassesRunWithoutNewsAndAnOldOneProvesNothing(t *testing.T) {
	s, src := justSynced()
	assert.Equal(t, passed.Add(15*time.Minute), nextPassAt(s, src))
	assert.Nil(t, whyBehind(s, src))
	s.Now = s.Next
	assert.Contains(t, whyBehind(s, src).Message, "overdue")
}

func TestExportInTheSecondThatAPassBeganNeedsAnother(t *testing.T) {
	s, src := justSynced()
	src.images = []v1alpha1.ClusterImage{{Status: v1alpha1.ClusterImageStatus{ExportedAt: &passed}}}
	assert.Equal(t, reasonBehind, whyBehind(s, src).Reason)
	assert.Equal(t, passed.Add(settle), nextPassAt(s, src))
}

func TestFullSourceCanBeCaughtUpWithButAFaultyOneCannot(t *testing.T) {
	s, src := justSynced()
	storestate.Failed(src.ImageStore, work.Fault{Reason: string(backend.Full)}, "", passed.Time)
	assert.Nil(t, whyBehind(s, src))
	storestate.Failed(src.ImageStore, work.Fault{Reason: "AccessDenied"}, "", passed.Time)
	assert.Equal(t, "SourceNotReady", whyBehind(s, src).Reason)
}
