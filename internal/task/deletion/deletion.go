// Package deletion empties a store whose ImageStore is deleted with the policy Delete. It releases all of this
// cluster's holds, prunes, and then removes the finalizer.
package deletion

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/task/retention"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	emptying = "This cluster's images are being removed from the store."
	// obstaclePollInterval is short because what is in the way of a deletion is not watched.
	obstaclePollInterval = 2 * time.Second
)

// stage is how far a deletion has come. The condition Deleting shows it as its reason.
type stage string

const (
	releasing stage = "Releasing"
	pruning   stage = "Pruning"
	emptied   stage = "Emptied"
)

// Task implements task.Task.
type Task struct {
	// stages has a stage for the UID of each store that is being emptied. A new manager starts from the
	// beginning, which is safe because a release and a prune can be repeated.
	stages sync.Map
}

// Kinds implements task.Task.
func (*Task) Kinds() []task.Kind { return []task.Kind{retention.Release, retention.Prune} }

func (t *Task) stageOf(s *task.Store) stage {
	value, _ := t.stages.Load(s.UID)
	current, _ := value.(stage)
	return current
}

func (t *Task) enter(s *task.Store, next stage) {
	t.stages.Store(s.UID, next)
	setDeleting(s, metav1.ConditionTrue, string(next), emptying)
}

// halt shows what is in the way. The deletion then starts over, since images may be exported meanwhile.
func (t *Task) halt(s *task.Store, reason, message string) {
	t.stages.Delete(s.UID)
	setDeleting(s, metav1.ConditionFalse, reason, message+task.RetainHint)
}

// setDeleting sets the condition, and logs a change once that is saved.
func setDeleting(s *task.Store, status metav1.ConditionStatus, reason, message string) {
	if was := meta.FindStatusCondition(s.Status.Conditions, v1alpha1.ConditionDeleting); was == nil || was.Reason != reason || was.Message != message {
		s.AfterSave = append(s.AfterSave, func(ctx context.Context) error {
			ctrl.LoggerFrom(ctx).Info("Deleting the store", "reason", reason, "message", message)
			return nil
		})
	}
	s.SetCondition(v1alpha1.ConditionDeleting, status, reason, message)
}

// Plan takes the next step of a deletion. While something is in its way, the store goes on working.
func (t *Task) Plan(ctx context.Context, s *task.Store, slots task.Slots) (task.Plan, error) {
	if s.DeletionTimestamp == nil {
		return task.Plan{}, nil
	}
	plan := task.Plan{Exclusive: true}
	if obstacle, err := findObstacle(ctx, s); err != nil {
		return plan, err
	} else if obstacle != nil {
		t.halt(s, obstacle.Reason, obstacle.Message)
		s.RequeueAt(s.Now.Add(obstaclePollInterval))
		return task.Plan{}, nil
	}
	switch failed := meta.FindStatusCondition(s.Status.Conditions, v1alpha1.ConditionPruned); {
	case len(s.Active) > 0:
	case failed != nil && !retention.MayDelete(s):
		t.halt(s, failed.Reason, failed.Message)
	case slots.Free <= 0, t.stageOf(s) == emptied:
	case t.stageOf(s) == pruning:
		plan.Jobs = []task.Job{retention.Prune.NewJob(nil)}
	default:
		t.enter(s, releasing)
		job := retention.Release.NewJob(retention.ReleaseOrder{Everything: true})
		job.Claim = func(ctx context.Context, _ *jobs.Request) (bool, error) {
			err := deleteImages(ctx, s)
			return err == nil, err
		}
		plan.Jobs = []task.Job{job}
	}
	return plan, nil
}

// Finish moves on to the next stage. A Job with subjects was for expired images, and not for the deletion.
func (t *Task) Finish(_ context.Context, s *task.Store, outcome *jobs.Outcome) error {
	switch {
	case !retention.Succeeded(s, outcome) || len(outcome.Subjects()) > 0:
	case outcome.Kind() == retention.Release.Name && (t.stageOf(s) == releasing || t.stageOf(s) == pruning):
		t.enter(s, pruning)
	case outcome.Kind() == retention.Prune.Name && (t.stageOf(s) == pruning || t.stageOf(s) == emptied):
		t.enter(s, emptied)
	}
	return nil
}

// SyncFinalizer keeps the finalizer for as long as there may be data to delete. A change causes another reconcile.
func (t *Task) SyncFinalizer(ctx context.Context, s *task.Store) (stop bool, _ error) {
	has := controllerutil.ContainsFinalizer(s.ImageStore, v1alpha1.Finalizer)
	if s.DeletionTimestamp != nil && !has {
		return true, nil
	}
	wanted := s.Spec.DeletionPolicy == v1alpha1.DeletionDelete
	if wanted && s.DeletionTimestamp != nil {
		going, err := kube.CRDDeleting(ctx, s.Cluster.Live, "imagestores")
		if err != nil {
			return false, err
		}
		wanted = !going && s.Cluster.Installed(ctx) && s.Status.ID != "" && t.stageOf(s) != emptied
	}
	switch {
	case has && !wanted:
		err := kube.RemoveFinalizer(ctx, s.Cluster.Client, s.ImageStore)
		if err == nil {
			t.stages.Delete(s.UID)
			ctrl.LoggerFrom(ctx).Info("Removed the store's finalizer")
		}
		return true, err
	case !has && wanted && s.Cluster.Installed(ctx):
		return true, kube.AddFinalizer(ctx, s.Cluster.Client, s.ImageStore)
	}
	return false, nil
}

// deleteImages deletes the store's ClusterImages, which would otherwise go on saying Exported.
func deleteImages(ctx context.Context, s *task.Store) error {
	images, err := s.Images(ctx, task.AllImages)
	for i := 0; err == nil && i < len(images); i++ {
		err = client.IgnoreNotFound(s.Cluster.Client.Delete(ctx, images[i].DeepCopy()))
	}
	return err
}

// findObstacle returns nil if nothing keeps the store from being emptied.
func findObstacle(ctx context.Context, s *task.Store) (*work.Fault, error) {
	var policies v1alpha1.ImagePolicyList
	var exports v1alpha1.ClusterImageExportList
	shared, err := retention.SharedWith(ctx, s)
	if err := errors.Join(err, s.Cluster.Live.List(ctx, &policies), s.Cluster.Live.List(ctx, &exports)); err != nil {
		return nil, err
	}
	for _, policy := range policies.Items {
		if policy.Spec.Store == s.Name {
			return &work.Fault{Reason: "InUse", Message: fmt.Sprintf("ImagePolicy %s uses this store. Delete it, or point it at another.", policy.Name)}, nil
		}
	}
	for _, export := range exports.Items {
		if export.Spec.Store == s.Name {
			return &work.Fault{Reason: "InUse", Message: fmt.Sprintf("ClusterImageExport %s uses this store. Delete it first.", export.Name)}, nil
		}
	}
	if blocked := imagestate.Obstacle(s.ImageStore); shared == nil && blocked.Reason != "" {
		return &work.Fault{Reason: blocked.Reason, Message: "The store " + kube.Sentence(blocked.Message)}, nil
	}
	return shared, nil
}
