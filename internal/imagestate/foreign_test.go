package imagestate_test

import (
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/work"
)

func TestDigestOfAnotherRepositoryIsQueuedUntilAJobGivesAVerdict(t *testing.T) {
	name := func(d digest.Digest) string { return "registry.test/dev@" + d.String() }
	reported := func(digests ...digest.Digest) event {
		var uses []imagestate.Use
		for _, d := range digests {
			uses = append(uses, imagestate.Use{Observation: imagestate.Observation{Digest: d, ReportedAs: name(d)}})
		}
		return used(uses...)
	}
	checked := func(d digest.Digest, distinct bool) event {
		return answered(work.Answer{Digest: first.String(), Checked: d.String(), Distinct: distinct})
	}
	died := all(claimed, func(image *v1alpha1.ClusterImage) {
		imagestate.Failed(image, work.Fault{Reason: "JobFailed"}, "store", now)
	})
	outage := times(12, failed("Unreachable"))
	for description, want := range map[string]struct {
		events  event
		verdict v1alpha1.DigestVerdict
		next    string
	}{
		"the tag's own digest":                 {events: reported(first)},
		"new":                                  {events: reported(second), next: name(second)},
		"its pod is gone":                      {events: all(reported(second), used()), next: name(second)},
		"covered":                              {events: all(reported(second), checked(second, false), reported(second)), verdict: v1alpha1.DigestCovered},
		"distinct":                             {events: all(reported(second), checked(second, true)), verdict: v1alpha1.DigestDistinct},
		"one at a time":                        {events: all(reported(third, second), checked(third, false)), next: name(second)},
		"the Job had no such order":            {events: all(reported(second), exported(first)), next: name(second)},
		"the last Job died, but it still runs": {events: all(reported(second), times(12, died), reported(second)), next: name(second)},
		"given up":                             {events: all(reported(second), outage)},
		"given up, but it still runs":          {events: all(reported(second), outage, reported(second)), next: name(second)},
	} {
		image := after(exported(first), want.events)
		assert.Equal(t, want.verdict, imagestate.VerdictOn(image, second), description)
		assert.Equal(t, want.next, imagestate.Order(image, tag, now).Foreign, description)
		assert.Equal(t, want.next != "", imagestate.Queued(image), description)
		assert.Equal(t, v1alpha1.PhaseExported, image.Status.Phase, description)
	}
}

func TestCoveredDigestKeepsWhatCoveredItWhenTheTagMoves(t *testing.T) {
	seen := imagestate.Observation{Digest: second, ReportedAs: "registry.test/dev@" + second.String()}
	image := after(exported(first), used(imagestate.Use{Observation: seen}), answered(work.Answer{Digest: first.String(), Checked: second.String()}), exported(third))
	assert.Equal(t, first.String(), image.Status.ForeignDigests[0].CoveredBy)
}
