package webhook

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// Nothing drains the queue here, as when the API server is slow to take the records.
func TestAFullShareOfTheQueueKeepsOutOnlyThatNamespacesDeniedPods(t *testing.T) {
	const images = 4 * maxSightingsEach
	a, reviews := admitterKnowing(t, images), reviewsUsing(images, true)
	queuedAfter := func(in *review) int {
		asked := a.newRequest(a.policy("default"), in)
		asked.authentic = true
		require.NotEmpty(t, a.validate(asked).denial)
		a.record(asked)
		return a.queue.Len()
	}
	for _, in := range reviews {
		queuedAfter(in)
	}
	require.Equal(t, maxSightingsEach, a.queue.Len())

	elsewhere, existing := reviews[len(reviews)-1], reviews[len(reviews)-2]
	elsewhere.Request.Namespace = "other"
	require.Equal(t, maxSightingsEach+1, queuedAfter(elsewhere), "another namespace has a share of its own")

	require.NoError(t, a.pods.GetStore().Add(a.summarise(existing.Request.Object)))
	require.Equal(t, maxSightingsEach+2, queuedAfter(existing), "the image of a pod that exists needs no room")
}
