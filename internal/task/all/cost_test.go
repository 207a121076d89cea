package all_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backendtest"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store/storetest"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/wire"
)

func newBucket(t *testing.T) *storetest.Bucket { return storetest.NewBucket(t, backendtest.MinIO(t)) }

// costOf runs an order of the cluster "prod", which must succeed.
func costOf(t *testing.T, bucket *storetest.Bucket, order wire.Order) lab.Cost {
	t.Helper()
	bucket.Flush()
	order.Store, order.StoreID, order.Holder = backend.Location{S3: &bucket.Counted}, bucket.ID(), "prod"
	return bucket.Measure(func() {
		report := answer(t, order)
		require.Nil(t, report.Fault)
		require.Nil(t, report.Failure)
		if order.Task == wire.WriteSnapshot {
			for i := range order.Images {
				require.Equal(t, work.Sound, report.VerdictOn(i))
			}
		}
	})
}

func TestReleaseReadsOnlyTheHoldsThatItNeeds(t *testing.T) {
	measure := func(released, kept int) lab.Cost {
		bucket := newBucket(t)
		order := wire.Order{Task: wire.Release}
		for i := range released {
			tag := bucket.AddHold("prod", fmt.Sprint("v", i), bucket.AddImage(fmt.Sprint("tag", i)))
			moved := bucket.AddHold("prod", "latest", bucket.AddImage(fmt.Sprint("moved", i)))
			order.Images = append(order.Images, wire.Image{Reference: tag.Reference.String()}, wire.Image{Reference: moved.Reference.At(moved.Digest).String()})
		}
		bucket.Flush()
		for i := range kept {
			bucket.AddHold("prod", "latest", bucket.AddImage(fmt.Sprint("kept", i)))
		}
		cost := costOf(t, bucket, order)
		holds, err := bucket.Holds(t.Context())
		require.NoError(t, err)
		require.Len(t, holds, kept)
		return cost
	}
	small := measure(2, 5)
	assert.Equal(t, small.Requests, measure(2, 20).Requests)
	assert.LessOrEqual(t, measure(8, 20).Keys, 4*small.Keys)
}

func snapshotOrder(name string, images ...wire.Image) wire.Order {
	return wire.Order{Task: wire.WriteSnapshot, Images: images, Snapshot: &wire.Snapshot{Name: name, Holder: "snapshot/prod/" + name + "/1", Parts: 1, Desired: len(images)}}
}

func TestSnapshotCostsTheSameAfterMoreSnapshots(t *testing.T) {
	for name, running := range map[string]bool{"the tag's digest": false, "a digest that a node reported": true} {
		t.Run(name, func(t *testing.T) {
			measure := func(earlier int) int {
				bucket := newBucket(t)
				image := bucket.AddImage("app")
				hold := bucket.AddHold("prod", "v1", image)
				if running {
					image = bucket.AddIndex(bucket.AddImage("amd64"))
					bucket.AddHold("prod", "", image)
				}
				for i := range earlier {
					bucket.AddHold(snapshotOrder(fmt.Sprint(i)).Snapshot.Holder, "", bucket.AddImage("app"))
					bucket.AddHold(snapshotOrder(fmt.Sprint(i)).Snapshot.Holder, "", image)
				}
				return costOf(t, bucket, snapshotOrder("new", wire.Image{Reference: hold.Reference.String(), Digest: image.Digest.String(), Running: running})).Requests
			}
			assert.Equal(t, measure(2), measure(20))
		})
	}
}

// The counts of keys must be equal too, since each thousand keys in a listing cost a request.
func TestNinetiethSnapshotCostsNoMoreThanTheSecond(t *testing.T) {
	bucket := newBucket(t)
	index := bucket.AddIndex(bucket.AddImage("amd64"), bucket.AddImage("arm64"))
	tagged, pinned, running := bucket.AddHold("prod", "v1", index), bucket.AddImage("pinned"), bucket.AddIndex(bucket.AddImage("earlier"))
	images := []wire.Image{
		{Reference: tagged.Reference.String(), Digest: index.Digest.String()},
		{Reference: tagged.Reference.String(), Digest: bucket.AddHold("prod", "", running).Digest.String(), Running: true},
		{Reference: bucket.AddHold("prod", "", pinned).Reference.String(), Digest: pinned.Digest.String()},
	}
	costOf(t, bucket, snapshotOrder("1", images...))
	second := costOf(t, bucket, snapshotOrder("2", images...))
	for n := 3; n < 90; n++ {
		for _, image := range []ocispec.Descriptor{index, pinned, running} {
			bucket.AddHold(snapshotOrder(fmt.Sprint(n)).Snapshot.Holder, "", image)
		}
	}
	ninetieth := costOf(t, bucket, snapshotOrder("90", images...))
	assert.Equal(t, second.Keys, ninetieth.Keys)
	assert.Equal(t, second.Requests-second.Leases, ninetieth.Requests-ninetieth.Leases)
}

func TestSnapshotKeepsASignatureThatOnlyAnotherHolderHas(t *testing.T) {
	bucket := newBucket(t)
	image, signature := bucket.AddImage("app"), bucket.AddImage("signature")
	own := bucket.AddHold("prod", "v1", image)
	other := bucket.AddHold("command-line", "latest", image)
	other.Attachments = []manifest.Attachment{{Subject: image.Digest, Digest: signature.Digest, Tag: manifest.CosignTags(image.Digest)[0]}}
	bucket.AddHold("command-line", other.Attachments[0].Tag, signature)
	bucket.Flush()
	data, err := json.Marshal(other)
	require.NoError(t, err)
	require.NoError(t, bucket.Backend().Put(t.Context(), other.Key(), data))

	order := snapshotOrder("new", wire.Image{Reference: own.Reference.String(), Digest: image.Digest.String()})
	costOf(t, bucket, order)
	taken, err := bucket.Held(t.Context(), own.Reference.At(image.Digest), image.Digest, order.Snapshot.Holder)
	require.NoError(t, err)
	assert.Equal(t, other.Attachments, taken.Attachments)
}

func TestSnapshotListsARepositoryOnce(t *testing.T) {
	measure := func(size int) int {
		bucket := newBucket(t)
		var images []wire.Image
		for i := range size {
			hold := bucket.AddHold("prod", fmt.Sprint("v", i), bucket.AddImage(fmt.Sprint(i)))
			images = append(images, wire.Image{Reference: hold.Reference.String(), Digest: hold.Digest.String()})
		}
		return costOf(t, bucket, snapshotOrder("new", images...)).Keys
	}
	assert.LessOrEqual(t, measure(16), 4*measure(4))
}

func TestSnapshotKeepsAPlatformThatOnlyAnEarlierSnapshotHas(t *testing.T) {
	for _, last := range []string{"whole", "copied", "damaged", "its own"} {
		t.Run("the last hold is "+last, func(t *testing.T) {
			bucket := newBucket(t)
			arm := bucket.AddImage("arm64")
			index := bucket.AddIndex(bucket.AddImage("amd64"), arm)
			tag := bucket.AddHold("prod", "v1", index, arm.Digest)
			order := snapshotOrder("new", wire.Image{Reference: tag.Reference.String(), Digest: index.Digest.String()})
			hold := bucket.AddHold("snapshot/prod/first/1", "", index)
			if last == "its own" { // an earlier attempt wrote it, and a narrower snapshot came after that
				hold = bucket.AddHold(order.Snapshot.Holder, "", index)
			}
			bucket.Flush()
			hold.Holder = "snapshot/prod/last/1"
			switch last {
			case "copied":
				hold.Time, hold.Omitted = hold.Time.Add(-time.Hour), tag.Omitted
			case "its own":
				hold.Omitted = tag.Omitted
			}
			data, err := json.Marshal(hold)
			require.NoError(t, err)
			if last == "damaged" {
				data = data[:1]
			}
			require.NoError(t, bucket.Backend().Put(t.Context(), hold.Key(), data))

			costOf(t, bucket, order)
			taken, err := bucket.Held(t.Context(), hold.Reference, index.Digest, order.Snapshot.Holder)
			require.NoError(t, err)
			assert.Equal(t, index.Digest, taken.Digest)
			assert.Empty(t, taken.Omitted)
		})
	}
}
