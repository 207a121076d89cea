package exporter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/opencontainers/go-digest"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	maxReleaseImages = 200
	// disuseLifetime is how long a finding that nothing refers to an image may be acted on.
	disuseLifetime = 2 * time.Minute
)

// tidy releases expired images and then prunes, one Job at a time.
func (p *pass) tidy(ctx context.Context) error {
	if !p.mayTidy() || p.spareSlots() <= 0 {
		return nil
	}
	images, err := p.releasable(ctx)
	if err == nil {
		images, err = p.spareWanted(ctx, images)
	}
	switch {
	case err != nil:
		return err
	case len(images) > 0:
		return p.release(ctx, images[:min(len(images), maxReleaseImages)])
	case p.store.Status.PruneOwed:
		return p.prune(ctx)
	}
	return nil
}

// prune waits for images that were wanted again during their release. They can take their data back
// from the store, with no source, for as long as it is there.
func (p *pass) prune(ctx context.Context) error {
	queue, err := p.images(ctx, indexQueued, p.store.Name)
	revived := func(image v1alpha1.ClusterImage) bool {
		return image.Status.Digest != "" && !imagestate.HasResult(&image)
	}
	if err == nil && !slices.ContainsFunc(queue, revived) {
		p.launch(ctx, newJobName(work.Prune), work.Order{Task: work.Prune}, nil)
	}
	return err
}

func (p *pass) mayTidy() bool {
	next := p.store.Status.NextPruneAt
	return p.store.Ready() && (next == nil || p.due(next.Time)) && !p.runsTask(work.Release, work.Prune, work.DropSnapshot)
}

func (p *pass) releasable(ctx context.Context) ([]v1alpha1.ClusterImage, error) {
	retention := p.store.Spec.Retention
	images, err := p.images(ctx, indexExpired, p.store.Name)
	if err != nil || retention == nil || len(images) == 0 {
		return nil, err
	}
	if twin, err := p.twin(ctx); err != nil || twin != "" {
		if twin != "" {
			p.setCondition(v1alpha1.ConditionPruned, metav1.ConditionFalse, reasonSharedStore, sharedWith(twin))
		}
		return nil, err
	}
	if underWay, err := p.snapshotUnderWay(ctx); err != nil || underWay {
		return nil, err
	}
	busy, err := p.busyRepositories(ctx)
	images = slices.DeleteFunc(images, func(image v1alpha1.ClusterImage) bool {
		disuse := image.Status.Disuse
		return image.Status.Job != "" || !imagestate.HasResult(&image) || busy.Has(repositoryOf(&image)) ||
			p.now.Sub(disuse.CheckedAt.Time) > disuseLifetime || disuse.Seconds < int64(retention.UnusedFor.Seconds())
	})
	return images, err
}

// snapshotUnderWay reports whether a snapshot may be about to hold an image that has expired.
func (p *pass) snapshotUnderWay(ctx context.Context) (bool, error) {
	var exports v1alpha1.ClusterImageExportList
	err := p.live.List(ctx, &exports)
	return slices.ContainsFunc(exports.Items, func(export v1alpha1.ClusterImageExport) bool {
		return export.Spec.Store == p.store.Name && export.Status.CompletionTime == nil
	}), err
}

// busyRepositories have an image on its way in. So far only an expired image's hold may keep its data,
// as when a tag has just left a digest.
func (p *pass) busyRepositories(ctx context.Context) (sets.Set[string], error) {
	queue, err := p.images(ctx, indexQueued, p.store.Name)
	busy := sets.New[string]()
	for i := range queue {
		if !imagestate.HasResult(&queue[i]) || queue[i].Status.Job != "" || mayBeStored(&queue[i]) {
			busy.Insert(repositoryOf(&queue[i]))
		}
	}
	return busy, err
}

// mayBeStored reports whether a wanted digest failed to export without a Job having found that the store lacks it.
func mayBeStored(image *v1alpha1.ClusterImage) bool {
	return image.Status.Phase == v1alpha1.PhaseFailed && strings.Contains(image.Spec.Image, "@") && image.Status.Disuse == nil &&
		!slices.Contains(searchedStore, kube.Ready(image.Status.Conditions).Reason)
}

// searchedStore are the failures of a registry after which an export looks in the store.
var searchedStore = []string{work.NotFound, "Unauthorized", "Unreachable", "Untrusted", "RateLimited", imagestate.ReasonOnlyCopyDamaged}

// spareWanted returns the expired images whose holds no other ClusterImage needs. ClusterImages of one
// reference share its holds, so all but the last to expire are deleted with no release.
func (p *pass) spareWanted(ctx context.Context, expired []v1alpha1.ClusterImage) (unwanted []v1alpha1.ClusterImage, err error) {
	if len(expired) == 0 {
		return nil, nil
	}
	all, err := p.images(ctx, indexStore, p.store.Name)
	if err != nil {
		return nil, err
	}
	names, tagged, going := map[imageref.Ref][]string{}, sets.New[imageref.Ref](), sets.New[string]()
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
			err := p.client.Delete(ctx, image.DeepCopy(), client.Preconditions{ResourceVersion: &image.ResourceVersion})
			if kube.IgnoreStale(err) != nil {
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

// releasingRepositories are those in which a Job is releasing holds. It could delete one that an export has just written.
func (p *pass) releasingRepositories(ctx context.Context) (sets.Set[string], error) {
	repositories := sets.New[string]()
	for _, r := range p.active {
		if r.task() != work.Release {
			continue
		}
		for _, name := range r.images() {
			var image v1alpha1.ClusterImage
			if err := p.client.Get(ctx, client.ObjectKey{Name: name}, &image, client.UnsafeDisableDeepCopy); err == nil {
				repositories.Insert(repositoryOf(&image))
			} else if !apierrors.IsNotFound(err) {
				return nil, err
			}
		}
	}
	return repositories, nil
}

func repositoryOf(image *v1alpha1.ClusterImage) string {
	ref, _ := imageref.Parse(image.Spec.Image) // an invalid one is in no repository
	return ref.Repository()
}

// release first takes Exported away. That write fails for an image that has just been used again.
func (p *pass) release(ctx context.Context, images []v1alpha1.ClusterImage) error {
	p.store.Status.PruneOwed = true
	if err := p.save(ctx); err != nil {
		return err
	}
	job, order := newJobName(work.Release), work.Order{Task: work.Release}
	var names []string
	var failure error
	for i := range images {
		image := images[i].DeepCopy()
		imagestate.Releasing(image, job, p.store.Spec.Retention.UnusedFor.Duration, p.now)
		err := kube.PatchStatus(ctx, p.client, &images[i], image)
		if failure = errors.Join(failure, kube.IgnoreStale(err)); err == nil {
			order.Images, names = append(order.Images, work.Image{Reference: image.Spec.Image}), append(names, image.Name)
		}
	}
	if len(names) > 0 {
		p.launch(ctx, job, order, names)
	}
	return failure
}

// answerRelease deletes the records. Any that stay are exported again once their Job is gone.
func (p *pass) answerRelease(ctx context.Context, r *run, end *ending) error {
	if !p.tidied(r, end) {
		return nil
	}
	p.advanceDeletion(r, reasonReleasing, reasonPruning)
	return eachImage(ctx, r, func(ctx context.Context, _ int, name string) error {
		var image v1alpha1.ClusterImage
		if err := p.live.Get(ctx, client.ObjectKey{Name: name}, &image); err != nil || image.Status.Job != r.job.Name || !imagestate.Expired(&image) {
			return client.IgnoreNotFound(err)
		}
		return kube.IgnoreStale(p.client.Delete(ctx, &image, client.Preconditions{ResourceVersion: &image.ResourceVersion}))
	})
}

func (p *pass) answerPrune(r *run, end *ending) {
	if p.tidied(r, end) {
		p.store.Status.PruneOwed = false
		p.setCondition(v1alpha1.ConditionPruned, metav1.ConditionTrue, "Pruned",
			fmt.Sprintf("Job %s freed %s.", r.job.Name, humanize.IBytes(uint64(max(end.report.FreedBytes, 0)))))
		p.advanceDeletion(r, reasonPruning, reasonEmptied)
	}
}

// tidied reports whether a release or a prune succeeded. If it failed, the next is put off, the more
// the longer that lasts.
func (p *pass) tidied(r *run, end *ending) bool {
	failure := r.failure(end)
	switch {
	case end.blameless() || !p.current(r):
		return false
	case failure == nil:
		p.store.Status.NextPruneAt = nil
		return true
	}
	p.setCondition(v1alpha1.ConditionPruned, metav1.ConditionFalse, failure.Reason, fmt.Sprintf("A Job to %s failed: %s", r.task(), kube.Sentence(failure.Message)))
	failingFor := p.now.Sub(meta.FindStatusCondition(p.store.Status.Conditions, v1alpha1.ConditionPruned).LastTransitionTime.Time)
	p.store.Status.NextPruneAt = &metav1.Time{Time: p.now.Add(min(max(failingFor, 30*time.Second), 24*time.Hour))}
	return false
}
