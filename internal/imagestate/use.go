package imagestate

import (
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

// ResyncInterval is how often every image in use must be given to Used, to keep its LastUsedAt fresh.
const ResyncInterval = time.Hour

// awaitedInterval is how old AwaitedAt gets, at most, while a pod is held back.
const awaitedInterval = 10 * time.Minute

// Request is all that a pod's spec may tell about an image. The pod may never exist.
type Request struct {
	Namespace   string
	PullSecrets []string
	// Awaited is true if the pod is held back until the image is exported.
	Awaited bool
}

// Observation is what the pod watch has seen of a container.
type Observation struct {
	// Since is when its pod was created.
	Since time.Time
	// Started is true if a node has made a container from the image that the pod names now.
	Started bool
	// Digest is what the node reports under a bare tag, and ReportedAs any other name that it gives the image.
	Digest     digest.Digest
	ReportedAs string
}

// Use is one pod's need for an image. One that comes from admission has no Observation.
type Use struct {
	Request
	Observation
}

// Equal ignores the age of the pods, so that the replicas of a workload are one use.
func (u Use) Equal(other Use) bool {
	other.Since = u.Since
	return u.Observation == other.Observation && u.Namespace == other.Namespace && u.Awaited == other.Awaited && slices.Equal(u.PullSecrets, other.PullSecrets)
}

// Used takes in all the current uses of the image's own reference. An exported image changes only
// every few hours or when another digest runs, so that known images cost no writes.
func Used(image *v1alpha1.ClusterImage, uses []Use, now time.Time) {
	stale := usageIsStale(image, now)
	Covers(image, now)
	noteRunning(image, uses)
	noteForeign(image, uses, now)
	status := &image.Status
	if status.Phase == v1alpha1.PhaseExported && !stale && !image.Outrun() && !awaitsVerdict(image) && image.Annotations[v1alpha1.AnnotationRequestedAt] == "" {
		return
	}
	if status.Phase != v1alpha1.PhaseExported && awaitingIsStale(image, now) && slices.ContainsFunc(uses, func(u Use) bool { return u.Awaited }) {
		status.AwaitedAt = at(now)
	}
	// A pod that was denied does not exist, and one that ran a digest may be gone. Only the status has their Secrets.
	if image.Awaited(now) || moveOf(image) == v1alpha1.MoveRunning || awaitsVerdict(image) || len(status.RanAs) > 0 && status.Phase != v1alpha1.PhaseExported {
		uses = slices.Concat(uses, usesOf(status.ImagePullSecrets))
	}
	status.ImagePullSecrets = PullSecrets(uses)
}

// Covers notes a use of another reference that has the image's digest.
func Covers(image *v1alpha1.ClusterImage, now time.Time) {
	if usageIsStale(image, now) {
		image.Status.LastUsedAt = at(now)
		image.Status.Disuse = nil
	}
}

// IsNews reports whether a use may change the image. It is cheap enough for admission.
func IsNews(image *v1alpha1.ClusterImage, use Use, now time.Time) bool {
	switch {
	case usageIsStale(image, now) || movesTag(image, use.Observation) || isNewForeign(image, use.Observation):
		return true
	case image.Status.Phase == v1alpha1.PhaseExported:
		return false
	case use.Awaited && awaitingIsStale(image, now):
		return true
	}
	return slices.ContainsFunc(use.PullSecrets, func(name string) bool {
		return !slices.Contains(image.Status.ImagePullSecrets, v1alpha1.SecretReference{Namespace: use.Namespace, Name: name})
	})
}

func awaitingIsStale(image *v1alpha1.ClusterImage, now time.Time) bool {
	return image.Status.AwaitedAt == nil || now.Sub(image.Status.AwaitedAt.Time) > awaitedInterval
}

func usageIsStale(image *v1alpha1.ClusterImage, now time.Time) bool {
	lastUsed := image.Status.LastUsedAt
	return lastUsed == nil || image.Status.Disuse != nil || now.Sub(lastUsed.Time) > v1alpha1.UsageInterval-ResyncInterval
}

// WantedBySnapshot gives the image a snapshot's Secrets and keeps it from expiring. A failure from
// before the snapshot started is tried again.
func WantedBySnapshot(image *v1alpha1.ClusterImage, secrets []v1alpha1.SecretReference, started, now time.Time) {
	Covers(image, now)
	status := &image.Status
	status.ExportPullSecrets = addExportSecrets(status.ExportPullSecrets, secrets)
	if next := status.NextAttemptAt; status.Phase == v1alpha1.PhaseFailed && next != nil && !image.Awaited(now) &&
		next.Add(-RetryDelay(status.Attempts)).Before(started) {
		RetryNow(image, now)
	}
}
