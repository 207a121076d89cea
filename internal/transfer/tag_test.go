package transfer_test

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/test/lab"
)

// pushIndexOf pushes a new index with the image for amd64, and returns its digest.
func pushIndexOf(t *testing.T, reference string, amd64 v1.Image) digest.Digest {
	index := mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: amd64, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "amd64"}}},
		mutate.IndexAddendum{Add: lab.RandomImage(t, "linux/arm64"), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "arm64"}}})
	return digest.Digest(lab.Push(t, reference, index))
}

func (v *vault) exportRunning(t *testing.T, image string, running transfer.Running) digest.Digest {
	t.Helper()
	exported, err := v.exporter("prod").ExportRunning(t.Context(), parse(t, image), running, nil)
	require.NoError(t, err)
	return exported.Digest
}

func TestTagNeverTakesItsTwinsDigest(t *testing.T) {
	repository, amd64, v := upstream(t).Host+"/twins", lab.RandomImage(t, "linux/amd64"), directoryVault(t)
	// With another media type the manifests differ, and only the config is shared.
	twin := transfer.Running{Digest: pushIndexOf(t, repository+":v1", mutate.MediaType(amd64, types.OCIManifestSchema1))}
	own := pushIndexOf(t, repository+":v2", amd64)
	require.Equal(t, own, v.exportRunning(t, repository+":v2", twin), "the registry's index")

	lab.PushIndex(t, repository+":v2")
	require.Equal(t, own, v.exportRunning(t, repository+":v2", twin), "the stored index")

	v.export(t, repository+"@"+twin.Digest.String())
	meant, err := transfer.MeaningOf(t.Context(), v.store.NewHoldIndex(), parse(t, repository+":v2"), twin, "prod")
	require.NoError(t, err)
	require.Equal(t, own, meant, "in a snapshot")
}

func TestNodesWordMovesATagOnlyIfNoOtherNameExplainsIt(t *testing.T) {
	repository := upstream(t).Host + "/left"
	ran := digest.Digest(lab.PushIndex(t, repository+":other"))
	current := digest.Digest(lab.PushIndex(t, repository+":latest"))

	require.Equal(t, ran, directoryVault(t).exportRunning(t, repository+":latest", transfer.Running{Digest: ran}))
	require.Equal(t, current, directoryVault(t).exportRunning(t, repository+":latest", transfer.Running{Digest: ran, OtherName: parse(t, repository+":other")}))

	v := directoryVault(t)
	v.export(t, repository+":other")
	v.export(t, repository+":latest")
	lab.PushIndex(t, repository+":latest")
	require.Equal(t, current, v.exportRunning(t, repository+":latest", transfer.Running{Digest: ran}), "the store has it under another tag")
}

func TestMirroredTagFollowsADigestOfItsOriginal(t *testing.T) {
	original, mirror, v := upstream(t).Host+"/original:v1", upstream(t).Host+"/mirrored:v1", directoryVault(t)
	publish := func() (transfer.Running, digest.Digest) {
		amd64 := lab.RandomImage(t, "linux/amd64")
		return transfer.Running{Digest: pushIndexOf(t, original, amd64), OtherName: parse(t, original)}, digest.Digest(lab.Push(t, mirror, amd64))
	}
	running, copied := publish()
	require.Equal(t, copied, v.exportRunning(t, mirror, running))

	running, copied = publish()
	v.export(t, original)
	require.Equal(t, copied, v.exportRunning(t, mirror, running))
}

func TestDigestOfAnotherRepositoryIsDistinctUnlessThisHolderHasItsImage(t *testing.T) {
	dev, prod, amd64 := upstream(t).Host+"/distinct/dev", upstream(t).Host+"/distinct/prod:1", lab.RandomImage(t, "linux/amd64")
	reported := parse(t, dev+"@"+lab.Push(t, dev+":rc", amd64))
	distinct := func(v *vault) bool {
		v.export(t, prod)
		distinct, err := v.exporter("prod").IsDistinct(t.Context(), parse(t, prod), reported, nil)
		require.NoError(t, err)
		return distinct
	}
	heldBy := func(holder string) *vault {
		v := directoryVault(t)
		_, err := v.exporter(holder).Export(t.Context(), parse(t, dev+":rc"), nil)
		require.NoError(t, err)
		return v
	}
	lab.PushIndex(t, prod)
	require.False(t, distinct(directoryVault(t)), "nothing can be compared")

	lab.Push(t, prod, amd64)
	require.False(t, distinct(directoryVault(t)), "the tag has it")

	pushIndexOf(t, prod, mutate.MediaType(amd64, types.OCIManifestSchema1))
	require.False(t, distinct(directoryVault(t)), "the tag has a twin")

	lab.Push(t, prod, lab.RandomImage(t, "linux/amd64"))
	require.True(t, distinct(directoryVault(t)), "the tag has moved on")
	require.False(t, distinct(heldBy("prod")), "this holder has it under the node's name")
	require.True(t, distinct(heldBy("other")), "another holder may release it")
}
