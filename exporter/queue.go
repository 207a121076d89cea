package exporter

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
)

const (
	// maxBatch is about how many answers fit in a termination message.
	maxBatch = 16
	// recordingPatience is how long a captured image waits for its pull secrets, which come in a second write.
	recordingPatience = 10 * time.Second
)

// item is an image that is due for export.
type item struct {
	image *v1alpha1.ClusterImage
	ref   imageref.Ref
	class class
	// turn is its place among its namespace's images.
	turn int
}

// waitingImages returns the queued images that a Job may take, and frees those whose Job is gone.
func (p *pass) waitingImages(ctx context.Context) (waiting []*v1alpha1.ClusterImage, err error) {
	images, err := p.images(ctx, indexQueued, p.store.Name)
	if err != nil {
		return nil, err
	}
	releasing, err := p.releasingRepositories(ctx)
	if err != nil {
		return nil, err
	}
	for i := range images {
		image := &images[i]
		if image.Status.Job == "" {
			if len(releasing) == 0 || !releasing.Has(repositoryOf(image)) {
				waiting = append(waiting, image)
			}
		} else if !slices.ContainsFunc(p.active, func(r *run) bool { return r.job.Name == image.Status.Job }) {
			freed := image.DeepCopy()
			imagestate.Unanswered(freed, p.now)
			if err := kube.PatchStatus(ctx, p.client, image, freed); kube.IgnoreStale(err) != nil {
				return nil, err
			}
		}
	}
	return waiting, nil
}

// dueItems picks the images to export now, in the order to do it.
func (p *pass) dueItems(waiting []*v1alpha1.ClusterImage) (items []item) {
	for _, image := range waiting {
		if !p.imageDue(image) {
			continue
		}
		if ref, err := imageref.Parse(image.Spec.Image); err == nil && imagestate.PausedUntil(p.store, ref.Host).IsZero() {
			items = append(items, item{image: image, ref: ref, class: classOf(image, p.now)})
		}
	}
	slices.SortFunc(items, func(a, b item) int {
		return cmp.Or(cmp.Compare(a.class, b.class),
			a.image.CreationTimestamp.Compare(b.image.CreationTimestamp.Time), cmp.Compare(a.image.Name, b.image.Name))
	})
	takeTurns(items)
	return items
}

func (p *pass) imageDue(image *v1alpha1.ClusterImage) bool {
	status := &image.Status
	switch {
	case image.Requested(), image.Outrun():
		return true
	case status.NextAttemptAt != nil:
		resting := status.Phase == v1alpha1.PhaseFailed && imagestate.OutOfUse(image, p.now)
		return !resting && p.due(status.NextAttemptAt.Time)
	case status.LastUsedAt == nil && image.Labels[v1alpha1.LabelFirstSeenIn] != "":
		return p.due(image.CreationTimestamp.Add(recordingPatience))
	}
	return true
}

// class orders the queue. Images of different classes never share a Job.
type class int

const (
	awaited class = iota
	awaitedRetry
	firstTry
	plainRetry
)

func classOf(image *v1alpha1.ClusterImage, now time.Time) class {
	switch failedBefore := image.Status.Attempts > 0; {
	case image.Awaited(now) && failedBefore:
		return awaitedRetry
	case image.Awaited(now):
		return awaited
	case failedBefore:
		return plainRetry
	}
	return firstTry
}

// nextBatch takes the first item and, up to size, those that may share its Job. A Job keeps to one
// registry, so that a slow or dead one holds up no other's images.
func nextBatch(items []item, size int) (batch, rest []item) {
	first := items[0]
	batch = []item{first}
	for _, other := range items[1:] {
		if len(batch) < size && other.ref.Host == first.ref.Host && other.class == first.class &&
			!first.image.Status.Isolated && !other.image.Status.Isolated {
			batch = append(batch, other)
		} else {
			rest = append(rest, other)
		}
	}
	return batch, rest
}
