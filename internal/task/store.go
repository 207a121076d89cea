package task

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/credentials"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/storestate"
)

// Store is what Tasks see of an ImageStore during one reconcile. They change its status in memory.
type Store struct {
	*v1alpha1.ImageStore
	kube.Timer
	Cluster *Cluster
	Access  jobs.Access
	// Active are the store's Jobs that have not ended.
	Active []*jobs.Job
	// Effects has the effect of each kind of Job, by its name.
	Effects map[string]Effect
	// Replaced is true if a probe has just found another or an emptied store at the same location.
	Replaced bool
	// AfterSave has actions for when the status is next saved. Ended Jobs stay until those have succeeded.
	AfterSave []func(context.Context) error
	// AfterDelete has actions for when the ended Jobs are deleted, and so can never be finished again.
	AfterDelete []func()
}

// SetCondition sets any condition but Ready.
func (s *Store) SetCondition(kind string, status metav1.ConditionStatus, reason, message string) {
	storestate.SetCondition(s.ImageStore, kind, status, reason, message, s.Now)
}

// ActiveOf returns the active Jobs of some kinds.
func (s *Store) ActiveOf(kinds ...Kind) []*jobs.Job {
	return slices.DeleteFunc(slices.Clone(s.Active), func(job *jobs.Job) bool {
		return !slices.ContainsFunc(kinds, func(kind Kind) bool { return kind.Name == job.Kind() })
	})
}

// ActiveWith returns the active Jobs that have one of the effects.
func (s *Store) ActiveWith(effects ...Effect) []*jobs.Job {
	return slices.DeleteFunc(slices.Clone(s.Active), func(job *jobs.Job) bool { return !slices.Contains(effects, s.Effects[job.Kind()]) })
}

// Images lists the store's images in an index. They belong to the cache: copy one before changing it.
func (s *Store) Images(ctx context.Context, index string) ([]v1alpha1.ClusterImage, error) {
	return s.Cluster.Images(ctx, index, s.Name)
}

// Has reports whether the image is exported to this store.
func (s *Store) Has(image *v1alpha1.ClusterImage) bool {
	return imagestate.Exported(image, s.ImageStore)
}

// Paused reports whether the image's credentials wait out a rate limit of its registry.
func (s *Store) Paused(ctx context.Context, image *v1alpha1.ClusterImage) (bool, error) {
	until, err := s.Cluster.Credentials.PausedUntil(ctx, image, s.ImageStore)
	if !until.IsZero() {
		s.RequeueAt(s.Now.Add(credentials.PauseRecheck)) // one of its Secrets may get other credentials
	}
	return !until.IsZero(), err
}

// ParallelWrites bounds the status writes that one reconcile has in flight.
const ParallelWrites = 8

// EachSubject calls do for a few of a Job's subjects at a time.
func EachSubject(ctx context.Context, job *jobs.Job, do func(ctx context.Context, index int, subject jobs.Subject) error) error {
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(ParallelWrites)
	for index, subject := range job.Subjects() {
		writes.Go(func() error { return do(ctx, index, subject) })
	}
	return writes.Wait()
}

// Repository is that of an image's reference, or empty if the reference is invalid.
func Repository(image *v1alpha1.ClusterImage) string {
	ref, _ := imageref.Parse(image.Spec.Image)
	return ref.Repository()
}
