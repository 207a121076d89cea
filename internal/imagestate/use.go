package imagestate

import (
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

// ResyncInterval is how often every image in use must be given to Used, to keep its LastUsedAt fresh.
const ResyncInterval = time.Hour

// awaitedRefreshInterval is how often AwaitedAt is updated while a pod is gated or denied.
const awaitedRefreshInterval = 10 * time.Minute

// Request is what a pod's spec says about an image. It may come from admission, so the pod may never exist.
type Request struct {
	Namespace   string
	PullSecrets []string
	// Awaited is true if the pod is gated or denied until the image is exported.
	Awaited bool
}

// Observation is what the pod watch has seen of a container.
type Observation struct {
	// Since is when its pod was created.
	Since time.Time
	// Started is true if a node has made a container from the image that the pod names now.
	Started bool
	// Digest is what the node reports for a tag with no digest. ReportedAs is the node's name for the image, if
	// that is not the tag.
	Digest     digest.Digest
	ReportedAs string
}

// Use is one pod's need for an image. One that comes from admission has no Observation.
type Use struct {
	Request
	Observation
}

// Equal compares all but the age of the pods, so that the replicas of a workload are one use.
func (u Use) Equal(other Use) bool {
	other.Since = u.Since
	return u.Observation == other.Observation && u.Namespace == other.Namespace && u.Awaited == other.Awaited && slices.Equal(u.PullSecrets, other.PullSecrets)
}

// Used updates the status from all the current uses of the image's own reference. To limit writes, an exported
// image changes only every few hours, or when another digest runs.
func Used(image *v1alpha1.ClusterImage, uses []Use, now time.Time) {
	stale := lastUseIsStale(image, now)
	Covers(image, now)
	recordRunningDigest(image, uses)
	recordForeignDigests(image, uses, now)
	status := &image.Status
	if status.Phase == v1alpha1.PhaseExported && !stale && !image.Outrun() && !awaitsVerdict(image) && image.Annotations[v1alpha1.AnnotationRequestedAt] == "" {
		return
	}
	if status.Phase != v1alpha1.PhaseExported && awaitedAtIsStale(image, now) && slices.ContainsFunc(uses, func(u Use) bool { return u.Awaited }) {
		status.AwaitedAt = at(now)
	}
	// Keep the recorded Secrets while an export may need them: a denied pod never existed, and the pod
	// that ran a digest may be gone, so uses does not have theirs.
	if image.Awaited(now) || moveReason(image) == v1alpha1.MoveRunning || awaitsVerdict(image) || len(status.RanAs) > 0 && status.Phase != v1alpha1.PhaseExported {
		uses = slices.Concat(uses, secretsAsUses(status.ImagePullSecrets))
	}
	status.ImagePullSecrets = PullSecrets(uses)
}

// Covers refreshes the image's last use, and nothing else. It is for a pod that uses the image's digest under
// another reference.
func Covers(image *v1alpha1.ClusterImage, now time.Time) {
	if lastUseIsStale(image, now) {
		image.Status.LastUsedAt = at(now)
		image.Status.Disuse = nil
		setDisplaySize(&image.Status)
	}
}

// WouldChange reports whether passing the use to Used may change the status. It is cheap enough for admission.
func WouldChange(image *v1alpha1.ClusterImage, use Use, now time.Time) bool {
	switch {
	case lastUseIsStale(image, now) || movesTag(image, use.Observation) || isNewForeign(image, use.Observation):
		return true
	case image.Status.Phase == v1alpha1.PhaseExported:
		return false
	case use.Awaited && awaitedAtIsStale(image, now):
		return true
	}
	return slices.ContainsFunc(use.PullSecrets, func(name string) bool {
		return !slices.Contains(image.Status.ImagePullSecrets, v1alpha1.SecretReference{Namespace: use.Namespace, Name: name})
	})
}

func awaitedAtIsStale(image *v1alpha1.ClusterImage, now time.Time) bool {
	return image.Status.AwaitedAt == nil || now.Sub(image.Status.AwaitedAt.Time) > awaitedRefreshInterval
}

func lastUseIsStale(image *v1alpha1.ClusterImage, now time.Time) bool {
	lastUsed := image.Status.LastUsedAt
	return lastUsed == nil || image.Status.Disuse != nil || now.Sub(lastUsed.Time) > v1alpha1.UsageInterval-ResyncInterval
}

// WantedBySnapshot adds a snapshot's Secrets to the image and keeps it from expiring. If the image failed before
// the snapshot started, it is retried now.
func WantedBySnapshot(image *v1alpha1.ClusterImage, secrets []v1alpha1.SecretReference, started, now time.Time) {
	Covers(image, now)
	status := &image.Status
	status.ExportPullSecrets = addExportSecrets(status.ExportPullSecrets, secrets)
	if next := status.NextAttemptAt; status.Phase == v1alpha1.PhaseFailed && next != nil && !image.Awaited(now) &&
		next.Add(-RetryDelay(status.Attempts)).Before(started) {
		RetryNow(image, now)
	}
}
