package imagestate

import (
	"cmp"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/work"
)

// maxRanAs is enough to show that a digest has run under more than one name.
const maxRanAs = 2

// recordRunningDigest sets status.running to the digest of the newest pod, so that the stored tag follows it. A
// pod that is older than the last one to move the tag does not move it back.
func recordRunningDigest(image *v1alpha1.ClusterImage, uses []Use) {
	var newest Observation
	for _, use := range uses {
		if use.Started && use.Digest != "" && (newest.Digest == "" || cmp.Or(use.Since.Compare(newest.Since), cmp.Compare(use.Digest, newest.Digest)) > 0) {
			newest = use.Observation
		}
	}
	if movesTag(image, newest) {
		image.Status.Running = &v1alpha1.Running{Digest: newest.Digest.String(), ReportedAs: newest.ReportedAs, Since: metav1.NewTime(newest.Since)}
	}
}

func movesTag(image *v1alpha1.ClusterImage, seen Observation) bool {
	switch last := image.Status.Running; {
	case !seen.Started || seen.Digest == "":
		return false
	case last != nil:
		return seen.Digest.String() != last.Digest && !seen.Since.Before(last.Since.Time)
	}
	return seen.Digest.String() != image.Status.Digest
}

// moveReason returns why the next export may point the stored tag at another digest, or "" if it may not.
func moveReason(image *v1alpha1.ClusterImage) v1alpha1.Move {
	status := &image.Status
	switch {
	// Ignore a request on an object that was never tried: it may be an old annotation, restored without its status.
	case image.Requested() && (status.Digest != "" || status.Attempts > 0):
		return v1alpha1.MoveRequested
	case image.Outrun():
		return v1alpha1.MoveRunning
	}
	return status.Move
}

// beginMove records the reason for a move in the status, where it stays until the move is done, and marks the
// running digest as tried so that it starts only one move.
func beginMove(image *v1alpha1.ClusterImage, now time.Time) {
	status := &image.Status
	status.Move = moveReason(image)
	if status.Running != nil {
		status.Running.Tried = true
	} else if status.Move == v1alpha1.MoveRequested && status.Digest != "" {
		// The pods that run the old digest must not pull the tag back.
		status.Running = &v1alpha1.Running{Digest: status.Digest, Since: metav1.NewTime(now), Tried: true}
	}
}

// Order returns the image's entry in the order of its export Job, which says what to store under its reference.
// Only a running pod or a request may move a stored tag. So if the status has no confirmed digest, the Job is told
// to keep the one that the store already has for the tag.
func Order(image *v1alpha1.ClusterImage, ref imageref.Ref, now time.Time) work.Image {
	order := work.Image{Reference: ref.String(), Foreign: foreignToCheck(image), WantsIDs: image.Status.SideLoaded != nil}
	status := &image.Status
	switch {
	case status.Move == v1alpha1.MoveRunning && status.Running != nil:
		order.Digest = status.Running.Digest
		order.Running = true
		order.OtherName = status.Running.ReportedAs
		if status.Digest == "" || digestUnconfirmed(image) { // a newer pod may have moved the tag before the status was lost
			order.Keep = work.KeepOwn
			order.KeepAfter = status.Running.Since.Unix()
		}
		return order
	case status.Move != "":
		return order
	case status.Phase == v1alpha1.PhaseExported || status.Damage != "" || status.Attempts == 0:
		order.Digest = status.Digest
	}
	switch {
	case ref.Digest != "" || order.Digest != "" && !digestUnconfirmed(image):
	case image.Awaited(now) && !digestUnconfirmed(image):
		order.Keep = work.KeepOwn // the pod is about to pull what the registry has, and another holder's copy may be old
	default:
		order.Keep = work.KeepAny
	}
	return order
}

// StandsFor returns the digest that a tag's ClusterImage backs up: the stored one or, before the first export, the
// one about to be stored. Every other digest that runs under the tag needs a ClusterImage of its own.
func StandsFor(tag *v1alpha1.ClusterImage, ref imageref.Ref) digest.Digest {
	status := &tag.Status
	if running := status.Running; status.Digest == "" && status.Phase != v1alpha1.PhaseFailed && running != nil && InRepository(ref, running.ReportedAs) {
		return digest.Digest(running.Digest)
	}
	return digest.Digest(status.Digest)
}

// Left returns the digest that a tag's ClusterImage backed up before a change and no longer does, if any. The
// caller must give that digest a ClusterImage of its own, with Inherited, before it writes the change.
func Left(before, after *v1alpha1.ClusterImage, ref imageref.Ref) digest.Digest {
	if was := StandsFor(before, ref); ref.Digest == "" && was != StandsFor(after, ref) {
		return was
	}
	return ""
}

// InRepository reports whether reportedAs, a node's name for an image, is empty or in ref's repository.
func InRepository(ref imageref.Ref, reportedAs string) bool {
	if reportedAs == "" {
		return true
	}
	other, err := imageref.Parse(reportedAs)
	return err == nil && other.Repository() == ref.Repository()
}

// Inherited copies a tag's pull secrets to the ClusterImage of a digest that ran under it, and records the use.
func Inherited(image, tag *v1alpha1.ClusterImage, ref imageref.Ref, now time.Time) {
	RanAs(image, ref)
	status := &image.Status
	if status.Digest == "" && image.Spec.Image == ref.At(digest.Digest(tag.Status.Digest)).String() {
		status.PreviousLocation = tag.Status.PreviousLocation
	}
	if status.LastUsedAt == nil {
		status.LastUsedAt = at(now)
	}
	status.ImagePullSecrets = PullSecrets(secretsAsUses(slices.Concat(status.ImagePullSecrets, tag.Status.ImagePullSecrets)))
	status.ExportPullSecrets = addExportSecrets(status.ExportPullSecrets, tag.Status.ExportPullSecrets)
}

// RanAs records on the ClusterImage of a digest that it has run under a reference. Call it before Used.
func RanAs(image *v1alpha1.ClusterImage, ref imageref.Ref) {
	status := &image.Status
	if len(status.RanAs) == 0 && ref.Digest != "" {
		return // the list matters only once the digest has run under a tag
	}
	if len(status.RanAs) == 0 && status.LastUsedAt != nil {
		status.RanAs = []string{image.Spec.Image} // something used it before this tag did
	}
	if len(status.RanAs) < maxRanAs && !slices.Contains(status.RanAs, ref.String()) {
		status.RanAs = append(status.RanAs, ref.String())
	}
}

// OtherName returns another reference by which a node may have got a digest that it reports for a tag.
// The related images are those of the tag's repository and store that name, store or run that digest.
func OtherName(tag imageref.Ref, related []v1alpha1.ClusterImage) string {
	for _, other := range related {
		ref, err := imageref.Parse(other.Spec.Image)
		if err == nil && ref != tag && !slices.Equal(other.Status.RanAs, []string{tag.String()}) {
			return ref.String()
		}
	}
	return ""
}
