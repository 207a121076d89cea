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

// noteRunning asks for the stored tag to follow the newest pod. A pod that is older than the last one
// to move the tag does not move it back.
func noteRunning(image *v1alpha1.ClusterImage, uses []Use) {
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

// moveOf says why the next export may move the stored tag, if it may.
func moveOf(image *v1alpha1.ClusterImage) v1alpha1.Move {
	status := &image.Status
	switch {
	// A request on an object that was never tried may be an old one, whose status has been lost.
	case image.Requested() && (status.Digest != "" || status.Attempts > 0):
		return v1alpha1.MoveRequested
	case image.Outrun():
		return v1alpha1.MoveRunning
	}
	return status.Move
}

// beginMove keeps the reason for a move until it is done, and has it acted on only once.
func beginMove(image *v1alpha1.ClusterImage, now time.Time) {
	status := &image.Status
	status.Move = moveOf(image)
	if status.Running != nil {
		status.Running.Tried = true
	} else if status.Move == v1alpha1.MoveRequested && status.Digest != "" {
		// The pods that run the old digest must not pull the tag back.
		status.Running = &v1alpha1.Running{Digest: status.Digest, Since: metav1.NewTime(now), Tried: true}
	}
}

// Order says what the Job that has claimed the image is to store under its reference. Only a pod
// that ran or a request moves a stored tag, so a status that knows no digest for sure defers to the store.
func Order(image *v1alpha1.ClusterImage, ref imageref.Ref, now time.Time) work.Image {
	order := work.Image{Reference: ref.String(), Foreign: foreignToCheck(image)}
	status := &image.Status
	switch {
	case status.Move == v1alpha1.MoveRunning && status.Running != nil:
		order.Digest = status.Running.Digest
		order.Running = true
		order.OtherName = status.Running.ReportedAs
		if status.Digest == "" || unchecked(image) { // a newer pod may have moved the tag before the status was lost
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
	case ref.Digest != "" || order.Digest != "" && !unchecked(image):
	case image.Awaited(now) && !unchecked(image):
		order.Keep = work.KeepOwn // the pod is about to pull what the registry has, and another holder's copy may be old
	default:
		order.Keep = work.KeepAny
	}
	return order
}

// StandsFor is the digest that a tag's ClusterImage has stored or, before its first export, is about
// to. Every other digest that runs under the tag needs a ClusterImage of its own.
func StandsFor(tag *v1alpha1.ClusterImage, ref imageref.Ref) digest.Digest {
	status := &tag.Status
	if running := status.Running; status.Digest == "" && status.Phase != v1alpha1.PhaseFailed && running != nil && InRepository(ref, running.ReportedAs) {
		return digest.Digest(running.Digest)
	}
	return digest.Digest(status.Digest)
}

// Left returns the digest that a tag's ClusterImage no longer stands for after a change, if any. Give
// it a ClusterImage of its own, with Inherited, before that change is written.
func Left(before, after *v1alpha1.ClusterImage, ref imageref.Ref) digest.Digest {
	if was := StandsFor(before, ref); ref.Digest == "" && was != StandsFor(after, ref) {
		return was
	}
	return ""
}

// InRepository reports whether a digest that a node reported under some other name, or none, is one of ref's repository.
func InRepository(ref imageref.Ref, reportedAs string) bool {
	if reportedAs == "" {
		return true
	}
	other, err := imageref.Parse(reportedAs)
	return err == nil && other.Repository() == ref.Repository()
}

// Inherited gives the ClusterImage of a digest what the tag that has left it knew.
func Inherited(image, tag *v1alpha1.ClusterImage, ref imageref.Ref, now time.Time) {
	RanAs(image, ref)
	status := &image.Status
	if status.LastUsedAt == nil {
		status.LastUsedAt = at(now)
	}
	status.ImagePullSecrets = PullSecrets(usesOf(slices.Concat(status.ImagePullSecrets, tag.Status.ImagePullSecrets)))
	status.ExportPullSecrets = addExportSecrets(status.ExportPullSecrets, tag.Status.ExportPullSecrets)
}

// RanAs notes on the ClusterImage of a digest that it has run under a reference. Call it before Used.
func RanAs(image *v1alpha1.ClusterImage, ref imageref.Ref) {
	status := &image.Status
	if len(status.RanAs) == 0 && ref.Digest != "" {
		return // no tag has a claim that this could contest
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
