package imagestate

import (
	"cmp"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/work"
)

// maxForeignDigests bounds the size of the status. A digest beyond the limit gets no verdict, and so counts as not
// backed up.
const maxForeignDigests = 32

// VerdictOn returns what a Job found out about a digest that a node reports, for this tag, under
// another repository. It is empty until a Job has checked the digest.
func VerdictOn(tag *v1alpha1.ClusterImage, d digest.Digest) v1alpha1.DigestVerdict {
	if i := indexOfForeign(tag, d.String()); i >= 0 {
		return tag.Status.ForeignDigests[i].Verdict
	}
	return ""
}

// CoveredBy returns the digest of the tag's repository that counts as the backup of a foreign digest, or "" if none does.
func CoveredBy(tag *v1alpha1.ClusterImage, d digest.Digest) digest.Digest {
	if VerdictOn(tag, d) != v1alpha1.DigestCovered {
		return ""
	}
	return digest.Digest(cmp.Or(tag.Status.ForeignDigests[indexOfForeign(tag, d.String())].CoveredBy, tag.Status.Digest))
}

func indexOfForeign(tag *v1alpha1.ClusterImage, d string) int {
	return slices.IndexFunc(tag.Status.ForeignDigests, func(f v1alpha1.ForeignDigest) bool { return f.Digest == d })
}

func lacksVerdict(f v1alpha1.ForeignDigest) bool { return f.Verdict == "" }

func awaitsVerdict(tag *v1alpha1.ClusterImage) bool {
	return slices.ContainsFunc(tag.Status.ForeignDigests, lacksVerdict)
}

// isNewForeign reports whether the node reported a digest of another repository that is not yet in the tag's
// status.
func isNewForeign(tag *v1alpha1.ClusterImage, seen Observation) bool {
	if seen.ReportedAs == "" || seen.Digest == "" || seen.Digest.String() == tag.Status.Digest || indexOfForeign(tag, seen.Digest.String()) >= 0 {
		return false
	}
	ref, err := imageref.Parse(tag.Spec.Image)
	return err == nil && !InRepository(ref, seen.ReportedAs)
}

// recordForeignDigests adds each new digest of another repository to the status, and schedules a Job to check it.
func recordForeignDigests(tag *v1alpha1.ClusterImage, uses []Use, now time.Time) {
	status := &tag.Status
	outdated := func(f v1alpha1.ForeignDigest) bool {
		return !lacksVerdict(f) && !slices.ContainsFunc(uses, func(u Use) bool { return u.Digest.String() == f.Digest })
	}
	for _, use := range uses {
		if !isNewForeign(tag, use.Observation) {
			continue
		}
		status.ForeignDigests = slices.DeleteFunc(status.ForeignDigests, outdated)
		if len(status.ForeignDigests) >= maxForeignDigests {
			return
		}
		status.ForeignDigests = append(status.ForeignDigests, v1alpha1.ForeignDigest{Digest: use.Digest.String(), ReportedAs: use.ReportedAs})
		if HasResult(tag) && status.NextAttemptAt == nil {
			status.NextAttemptAt = at(now)
			if status.Attempts > 0 { // the digest may be one that the last attempt gave up on
				status.NextAttemptAt = at(now.Add(RetryDelay(status.Attempts)))
			}
		}
	}
}

// foreignToCheck returns the foreign image, by digest, that the tag's next Job is to check, or "" if there is
// none. A Job checks only one, because its report has no room for more.
func foreignToCheck(tag *v1alpha1.ClusterImage) string {
	if i := slices.IndexFunc(tag.Status.ForeignDigests, lacksVerdict); i >= 0 {
		return tag.Status.ForeignDigests[i].ReportedAs
	}
	return ""
}

// applyForeignVerdict records a Job's verdict on a foreign digest, and schedules another Job if more are waiting.
// Call it after applyResult.
func applyForeignVerdict(tag *v1alpha1.ClusterImage, answer work.Answer, now time.Time) {
	status := &tag.Status
	checked := indexOfForeign(tag, answer.Checked)
	if checked >= 0 && answer.Distinct {
		status.ForeignDigests[checked].Verdict = v1alpha1.DigestDistinct
	} else if checked >= 0 {
		status.ForeignDigests[checked].Verdict = v1alpha1.DigestCovered
		status.ForeignDigests[checked].CoveredBy = status.Digest
	}
	switch {
	case status.NextAttemptAt != nil || !awaitsVerdict(tag):
	case checked >= 0 || answer.Fault == nil:
		status.NextAttemptAt = at(now)
	default:
		// The attempts are used up. A pod that still runs one of these digests adds it again.
		status.ForeignDigests = slices.DeleteFunc(status.ForeignDigests, lacksVerdict)
	}
}
