package retention

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/storestate"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

// disuseLifetime is how long a finding that nothing refers to an image may be acted on.
const disuseLifetime = 2 * time.Minute

// releasable returns the expired images whose holds can be released now.
func releasable(ctx context.Context, s *task.Store) ([]v1alpha1.ClusterImage, error) {
	retention := s.Spec.Retention
	images, err := s.Images(ctx, task.ExpiredImages)
	if err != nil || retention == nil || len(images) == 0 {
		return nil, err
	}
	if shared, err := SharedWith(ctx, s); err != nil {
		return nil, err
	} else if shared != nil {
		s.SetCondition(v1alpha1.ConditionPruned, metav1.ConditionFalse, shared.Reason, shared.Message)
		return nil, nil
	}
	if underWay, err := snapshotUnderWay(ctx, s); err != nil || underWay {
		return nil, err
	}
	busy, err := busyRepositories(ctx, s)
	if err != nil {
		return nil, err
	}
	images = slices.DeleteFunc(images, func(image v1alpha1.ClusterImage) bool {
		disuse := image.Status.Disuse
		return image.Status.Job != "" || !imagestate.HasResult(&image) || busy.Has(task.Repository(&image)) ||
			s.Now.Sub(disuse.CheckedAt.Time) > disuseLifetime || disuse.Seconds < int64(retention.UnusedFor.Seconds())
	})
	return withoutSharedHolds(ctx, s, images)
}

// SharedWith returns a fault if another ImageStore of this cluster is the same store. The two would share their holds.
func SharedWith(ctx context.Context, s *task.Store) (*work.Fault, error) {
	var stores v1alpha1.ImageStoreList
	err := s.Cluster.Live.List(ctx, &stores)
	for _, other := range stores.Items {
		if other.Name != s.Name && other.Status.ID == s.Status.ID {
			return &work.Fault{Reason: "SharedStore", Message: fmt.Sprintf(
				"ImageStore %s is the same bucket and prefix, or claim, so releasing an image here would release it there. Keep one of the two.", other.Name)}, nil
		}
	}
	return nil, err
}

// snapshotUnderWay reports whether a snapshot may be about to hold an image that has expired.
func snapshotUnderWay(ctx context.Context, s *task.Store) (bool, error) {
	var exports v1alpha1.ClusterImageExportList
	err := s.Cluster.Live.List(ctx, &exports)
	return slices.ContainsFunc(exports.Items, func(export v1alpha1.ClusterImageExport) bool {
		return export.Spec.Store == s.Name && export.Status.CompletionTime == nil
	}), err
}

// busyRepositories have an image that is yet to be exported. An expired image's hold may be all that keeps
// that image's data, as when a tag has just left a digest.
func busyRepositories(ctx context.Context, s *task.Store) (sets.Set[string], error) {
	queued, err := s.Images(ctx, task.QueuedImages)
	busy := sets.New[string]()
	full := storestate.Full(s.ImageStore)
	for i := range queued {
		// A new tag has no data to lose. In a full store, it would wait for the room that it keeps from being made.
		if image := &queued[i]; full && image.Status.Job == "" && image.Status.Digest == "" && !strings.Contains(image.Spec.Image, "@") {
			continue
		}
		if !imagestate.HasResult(&queued[i]) || queued[i].Status.Job != "" || mayBeStored(&queued[i]) {
			busy.Insert(task.Repository(&queued[i]))
		}
	}
	return busy, err
}

// mayBeStored reports whether a wanted digest failed to export without a Job having found that the store lacks it.
func mayBeStored(image *v1alpha1.ClusterImage) bool {
	wanted := image.Status.Disuse == nil || image.Status.Disuse.Seconds == 0 // until time is counted, a template may name it
	return image.Status.Phase == v1alpha1.PhaseFailed && strings.Contains(image.Spec.Image, "@") && wanted &&
		!slices.Contains(reasonsAfterStoreLookup, kube.Ready(image.Status.Conditions).Reason)
}

// reasonsAfterStoreLookup are the failures of a registry after which an export looks in the store.
var reasonsAfterStoreLookup = []string{work.NotFound, "Unauthorized", "Unreachable", "Untrusted", "RateLimited", imagestate.ReasonOnlyCopyDamaged}

// withoutSharedHolds returns the expired images whose holds no other ClusterImage needs. ClusterImages of one
// reference share its holds, so all but the last to expire are deleted with no release.
func withoutSharedHolds(ctx context.Context, s *task.Store, expired []v1alpha1.ClusterImage) (unwanted []v1alpha1.ClusterImage, err error) {
	if len(expired) == 0 {
		return nil, nil
	}
	all, err := s.Images(ctx, task.AllImages)
	if err != nil {
		return nil, err
	}
	names := map[imageref.Ref][]string{}
	tagged := sets.New[imageref.Ref]()
	going := sets.New[string]()
	for i := range all {
		ref, _ := imageref.Parse(all[i].Spec.Image)
		names[ref] = append(names[ref], all[i].Name)
		if d := all[i].Status.Digest; ref.Digest == "" && d != "" {
			tagged.Insert(ref.At(digest.Digest(d)))
		}
	}
	for i := range expired {
		going.Insert(expired[i].Name)
	}
	for i := range expired {
		image := &expired[i]
		ref, _ := imageref.Parse(image.Spec.Image)
		outlasts := func(other string) bool { return !going.Has(other) || other > image.Name }
		switch {
		case slices.ContainsFunc(names[ref], outlasts):
			if err := deleteUnlessChanged(ctx, s, image); err != nil {
				return nil, err
			}
		case len(names[ref]) > 1: // its turn comes once the others are gone
		case ref.Digest != "" && tagged.Has(ref.At(ref.Digest)): // its release could take that tag's hold along
		default:
			unwanted = append(unwanted, *image)
		}
	}
	return unwanted, nil
}
