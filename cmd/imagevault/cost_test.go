package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/storetest"
	"github.com/imagevault/imagevault/test/lab"
)

// useCountedBucket makes a new bucket the store, and counts the commands' requests.
func useCountedBucket(t *testing.T) *storetest.Bucket {
	isolate(t)
	bucket := storetest.NewBucket(t, objectStore(t))
	t.Setenv("IMAGEVAULT_STORE", "s3://"+bucket.Counted.Bucket)
	t.Setenv("AWS_ENDPOINT_URL", bucket.Endpoint)
	t.Setenv("AWS_ACCESS_KEY_ID", lab.AccessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", lab.SecretKey)
	return bucket
}

func costOf(t *testing.T, bucket *storetest.Bucket, command []string, images ...string) lab.Cost {
	t.Helper()
	cost := bucket.Measure(func() { succeed(t, slices.Concat(command, images)...) })
	require.Positive(t, cost.Requests)
	return cost
}

var toArchive = []string{"restore", "--archive", "x.tar"}

func TestNamedImagesCostTheSameAmongMoreTags(t *testing.T) {
	measure := func(size int) map[string]int {
		bucket := useCountedBucket(t)
		var tags, digests []string
		for i := range size {
			hold := bucket.AddHold(store.CommandLine, fmt.Sprint("v", i), bucket.AddImage(fmt.Sprint(i)))
			tags = append(tags, hold.Reference.String())
			digests = append(digests, hold.Reference.At(hold.Digest).String())
		}
		bucket.Flush()
		requests := map[string]int{}
		for _, command := range [][]string{toArchive, {"verify"}, {"copy", "--to", "second"}} {
			requests[command[0]+" a tag"] = costOf(t, bucket, command, tags[0]).Requests
			requests[command[0]+" five tags"] = costOf(t, bucket, command, tags[:5]...).Requests
			requests[command[0]+" a digest"] = costOf(t, bucket, command, digests[0]).Requests
		}
		// To say what a prune would free, forget must do all that a prune's dry run does.
		forget := costOf(t, bucket, []string{"forget"}, tags[0])
		requests["forget a tag"] = forget.Requests - costOf(t, bucket, []string{"prune", "--dry-run"}).Requests
		return requests
	}
	assert.Equal(t, measure(5), measure(15))
}

func TestImagesByDigestCostNoMoreEachWhenThereAreMore(t *testing.T) {
	target := lab.StartRegistry(t).Host
	measure := func(size int) map[string]lab.Cost {
		bucket := useCountedBucket(t)
		var indexes, children []string
		for i := range size {
			child := bucket.AddImage(fmt.Sprint(i))
			indexes = append(indexes, bucket.AddHold(store.CommandLine, "", bucket.AddIndex(child)).Reference.String())
			children = append(children, storetest.Repository.At(child.Digest).String())
		}
		bucket.Flush()
		return map[string]lab.Cost{
			"restore all":      costOf(t, bucket, []string{"restore", "--to", target}),
			"archive all":      costOf(t, bucket, toArchive),
			"find all":         costOf(t, bucket, []string{"restore", "--to", target, "--dry-run", "-o", "kustomize"}),
			"archive children": costOf(t, bucket, toArchive, children...),
			"verify each":      costOf(t, bucket, []string{"verify"}, indexes...),
			"verify children":  costOf(t, bucket, []string{"verify"}, children...),
			"copy each":        costOf(t, bucket, []string{"copy", "--to", "second"}, indexes...),
			"forget each":      costOf(t, bucket, []string{"forget", "--dry-run"}, indexes...),
		}
	}
	small, large := measure(3), measure(12)
	for work := range small {
		assert.LessOrEqual(t, large[work].Requests, 4*small[work].Requests, work)
		assert.LessOrEqual(t, large[work].Keys, 4*small[work].Keys, work)
	}
}

func TestVerifyReadsAnImageOnceForAllOfItsHolders(t *testing.T) {
	measure := func(holders int) int {
		bucket := useCountedBucket(t)
		for i := range holders {
			bucket.AddHold(fmt.Sprint("holder-", i), "", bucket.AddImage("app"))
		}
		bucket.Flush()
		return costOf(t, bucket, []string{"verify"}).Requests
	}
	assert.Equal(t, measure(1)+9, measure(10), "one more request for each hold")
}

func TestEveryDamagedHoldOfTheNamedImagesIsReportedOnce(t *testing.T) {
	bucket := useCountedBucket(t)
	var damaged []store.Hold
	for _, tag := range []string{"v1", "v2"} {
		bucket.AddHold("prod", tag, bucket.AddImage(tag))
		damaged = append(damaged, bucket.AddHold("staging", tag, bucket.AddImage(tag)))
	}
	bucket.Flush()
	for _, hold := range damaged {
		require.NoError(t, bucket.Backend().Put(t.Context(), hold.Key(), []byte("{")))
	}
	names := []string{damaged[0].Reference.String(), damaged[1].Reference.String(), storetest.Repository.At(damaged[1].Digest).String()}
	for _, command := range [][]string{toArchive, {"verify"}, {"copy", "--to", "second"}} {
		_, _, err := execute(t, "", slices.Concat(command, names)...)
		reported := strings.Split(fmt.Sprint(err), "\n")
		assert.Len(t, reported, len(damaged), command)
		for _, hold := range damaged {
			assert.ErrorContains(t, err, fmt.Sprintf(`%s %s, held by "staging"`, hold.Reference, hold.Digest), command)
		}
	}
}
